/* The job of the benchmark's static rows: static_workload compute | read SIZE | write SIZE */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kCells = 4096, kSteps = 400000, kStepsPerLine = 20000, kCalls = 20000 };

/* Heat spreads along a rod, and a line of progress is printed now and then. */
static void compute(void) {
  static double rod[2][kCells] = {{1}, {1}};
  for (int step = 0; step < kSteps; step++) {
    const double* old = rod[step % 2];
    double* next = rod[1 - step % 2];
    for (int i = 1; i < kCells - 1; i++) next[i] = (old[i - 1] + old[i] + old[i + 1]) / 3 + 1e-9;
    if (step % kStepsPerLine == 0) dprintf(STDOUT_FILENO, "%d %g\n", step, next[kCells / 2]);
  }
}

static int transfer(int writes, size_t size) {
  static char buffer[1 << 16];
  const int fd = open("data", O_RDWR | O_CREAT | O_TRUNC, 0600);
  if (size > sizeof buffer || write(fd, buffer, size) != (ssize_t)size) return 1;
  for (int call = 0; call < kCalls; call++) {
    if ((writes ? write(fd, buffer, size) : pread(fd, buffer, size, 0)) != (ssize_t)size) return 1;
  }
  return unlink("data") != 0;
}

int main(int argc, char** argv) {
  if (argc == 3) return transfer(strcmp(argv[1], "write") == 0, strtoul(argv[2], NULL, 10));
  compute();
  return 0;
}
