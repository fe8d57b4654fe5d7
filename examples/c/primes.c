/* Counts primes, and leaves half way through as if evicted.
 *
 *   ckpt compile cc primes.c -o primes
 *   ./primes                        # exits with status 85
 *   ./primes -_restart primes.ckpt  # finishes
 */
#include <ckpt.h>
#include <stdbool.h>
#include <stdio.h>

enum { LIMIT = 1000000 };

static bool is_prime(int number) {
  for (int factor = 2; factor * factor <= number; factor++) {
    if (number % factor == 0) return false;
  }
  return true;
}

int main(void) {
  int count = 0;
  for (int number = 2; number < LIMIT; number++) {
    count += is_prime(number);
    if (number == LIMIT / 2 && ckpt_and_exit() == CKPT_FAILED) {
      fprintf(stderr, "going on without a checkpoint: %s\n", ckpt_last_error());
    }
  }
  printf("%d primes below %d; restarts: %u\n", count, LIMIT, ckpt_restart_count());
  return 0;
}
