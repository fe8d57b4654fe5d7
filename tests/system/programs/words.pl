# Hashes, strings and regular expressions.
use strict;
use warnings;

$| = 1;
srand 1;
my %count;
for my $step (1 .. 40) {
    my $text = join '', map { (qw(a c g t), ' ')[rand 5] } 1 .. 120_000;
    $count{$_}++ for $text =~ /\b([acgt]{3,8})\b/g;
    my ($top) = sort { $count{$b} <=> $count{$a} or $a cmp $b } grep { length == 4 } keys %count;
    printf "%d %d %s %d\n", $step, scalar keys %count, $top, $count{$top};
}
