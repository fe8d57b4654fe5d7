/* A stranger's program. It prints "started", is evicted, and prints "resumed 1" on its restart. */
#include <ckpt.h>
#include <stdio.h>

int main(void) {
  puts("started");
  if (fflush(stdout) != 0 || ckpt_and_exit() != CKPT_RESUMED) {
    puts(ckpt_last_error());
    return 1;
  }
  printf("resumed %u\n", ckpt_restart_count());
  return 0;
}
