/* random_files SEED STEPS: seeded operations on a few names under tree/. What each step finds goes
 * into the file "trace", so a restart that leaves one file wrong changes all that follows. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { kHeld = 3, kMostBytes = 150000 };

static unsigned state;
static char bytes[kMostBytes];
static int held[kHeld] = {-1, -1, -1};

static int below(int bound) { return rand_r(&state) % bound; }

static void choose_name(char name[16]) {
  static const char* const kDirectories[] = {"", "", "a/", "b/", "a/b/"};
  sprintf(name, "tree/%s%c", kDirectories[below(5)], "abxyz"[below(5)]);
}

static long write_and_close(int fd, size_t size, off_t offset) {
  const long written = offset < 0 ? write(fd, bytes, size) : pwrite(fd, bytes, size, offset);
  return fd < 0 ? -1 : close(fd) + written;
}

static long update_stream(const char* name, const char* mode, size_t size) {
  FILE* stream = fopen(name, mode);
  if (stream == NULL) return -1;
  fseek(stream, below(kMostBytes), SEEK_SET);
  return (long)fwrite(bytes, 1, size, stream) + fclose(stream);
}

static long update_mapping(int fd) {
  struct stat status;
  if (fstat(fd, &status) != 0 || status.st_size == 0) return -1;
  char* const memory = mmap(NULL, status.st_size, PROT_WRITE, MAP_SHARED, fd, 0);
  const long value = ++memory[below((int)status.st_size)];
  munmap(memory, status.st_size);
  return value;
}

static long sum_of(int fd) {
  static char found[kMostBytes];
  const long size = pread(fd, found, sizeof found, 0);
  long sum = size;
  for (long i = 0; i < size; i += 61) sum = (sum * 31 + found[i]) % 1000003;
  return sum;
}

static long take_step(void) {
  char name[16];
  char other[16];
  choose_name(name);
  choose_name(other);
  const size_t size = below(4) == 0 ? below(kMostBytes) : below(200);
  memset(bytes, 'A' + below(26), size);
  int* const fd = &held[below(kHeld)];
  switch (below(17)) {
    case 0:
    case 1:
      return write_and_close(creat(name, 0644), size, -1);
    case 2:
      return write_and_close(open(name, O_WRONLY | O_CREAT | O_APPEND, 0644), size, -1);
    case 3:
      return write_and_close(open(name, O_WRONLY), size, below(kMostBytes));
    case 4:
      return update_stream(name, below(2) == 0 ? "r+" : "a", size);
    case 5:
      return truncate(name, below(kMostBytes));
    case 6:
      return remove(name);
    case 7:
    case 8:
      return rename(name, other);
    case 9:
      return mkdir(name, 0755);
    case 10:
      return below(2) == 0 ? link(name, other) : symlink(strrchr(other, '/') + 1, name);
    case 11:
      return chmod(name, 0700 + below(64));
    case 12:
      close(*fd);
      return (*fd = open(name, O_RDWR | O_CREAT | (below(3) == 0 ? O_APPEND : 0), 0644)) >= 0;
    case 13:
      return write(*fd, bytes, size);
    case 14:
      return update_mapping(*fd);
    case 15:
      return sum_of(*fd);
    default: {
      const int reader = open(name, O_RDONLY);
      return sum_of(reader) + close(reader);
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 3 || mkdir("tree", 0755) != 0) return 1;
  state = (unsigned)strtoul(argv[1], NULL, 10);
  for (long step = strtol(argv[2], NULL, 10); step > 0; step--) {
    const long result = take_step();
    FILE* trace = fopen("trace", "a");
    if (trace == NULL || fprintf(trace, "%ld\n", result) < 0 || fclose(trace) != 0) return 1;
  }
}
