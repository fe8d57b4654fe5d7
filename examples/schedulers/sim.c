/* The job that the scripts here run: cc -O2 -o sim sim.c
 * It counts primes for some minutes, and knows nothing of checkpoints. */
#include <stdbool.h>
#include <stdio.h>

static bool is_prime(unsigned odd) {
  for (unsigned divisor = 3; divisor * divisor <= odd; divisor += 2) {
    if (odd % divisor == 0) return false;
  }
  return true;
}

int main(void) {
  unsigned count = 1;
  for (unsigned odd = 3; odd < 200000000; odd += 2) {
    count += is_prime(odd);
    if (odd % 2000000 == 1999999) {
      printf("%u primes below %u\n", count, odd + 1);
      fflush(stdout);
    }
  }
  return 0;
}
