/* file_workload WHAT prints the seconds that one operation on a file takes, in the current
 * directory. It is the best of many short batches, which other load can only slow down. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { kBatches = 100, kOperations = 500, kBlock = 4096 };

static char block[kBlock] = {1};
static int file = -1;
static int serial = 0;

static void require(long succeeded) {
  if (succeeded) return;
  perror("file_workload");
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void open_file(void) { require(close(open("data", O_RDONLY)) == 0); }
static void read_block(void) { require(read(file, block, kBlock) == kBlock); }
static void write_block(void) { require(write(file, block, kBlock) == kBlock); }

static void append_line(void) {
  const int fd = open("data", O_WRONLY | O_CREAT | O_APPEND, 0644);
  require(write(fd, block, 80) == 80 && close(fd) == 0);
}

static void create_and_delete(void) {
  char name[32];
  snprintf(name, sizeof name, "inner/%d", serial++);
  const int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  require(write(fd, block, 100) == 100 && close(fd) == 0 && unlink(name) == 0);
}

static double best_time(void (*operation)(void)) {
  double best = INFINITY;
  for (int batch = 0; batch < kBatches; batch++) {
    if (operation == read_block) lseek(file, 0, SEEK_SET);
    const double start = now();
    for (int i = 0; i < kOperations; i++) operation();
    const double seconds = (now() - start) / kOperations;
    if (seconds < best) best = seconds;
  }
  return best;
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*operation)(void);
  } kKinds[] = {{"open", open_file},
                {"read", read_block},
                {"write", write_block},
                {"append", append_line},
                {"create", create_and_delete}};
  file = open("data", O_RDWR | O_CREAT | O_EXCL, 0644);
  require(file >= 0 && mkdir("inner", 0755) == 0);
  for (int i = 0; i < kOperations; i++) write_block();
  for (size_t i = 0; argc == 2 && i < sizeof kKinds / sizeof *kKinds; i++) {
    if (strcmp(argv[1], kKinds[i].name) == 0) printf("%g\n", best_time(kKinds[i].operation));
  }
  return unlink("data") + rmdir("inner");
}
