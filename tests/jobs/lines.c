/* Prints numbered lines until a file named "finish" exists, and then "done". A run that started
 * over, or printed a line twice, shows in its output. Arguments are ignored. */
#include <stdio.h>
#include <unistd.h>

int main(void) {
  for (long line = 1; access("finish", F_OK) != 0; line++) {
    printf("%ld\n", line);
    fflush(stdout);
    usleep(20000);
  }
  puts("done");
  return 0;
}
