# Prints the positions of 216 argon atoms, in the format of a .gro file.
BEGIN {
  print "Argon\n216"
  for (i = 0; i < 216; i++)
    printf "%5dAr      Ar%5d%8.3f%8.3f%8.3f\n", i + 1, i + 1, i % 6 * 0.4, int(i / 6) % 6 * 0.4, int(i / 36) * 0.4
  print "2.4 2.4 2.4"
}
