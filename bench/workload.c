/* The programs that scripts/bench measures.
 *
 *   workload job KIND BYTES   fills a heap, and then answers the requests in the file "request"
 *   workload job WHAT COUNT   the same with that many mappings, descriptors, processes or GiB
 * reserved workload read FILE        reads a file into fresh memory, and prints the seconds
 *   workload malloc|open      prints the seconds that one pair of calls takes
 *
 * Requests and answers are files, because every checkpointer can resume a job that has none open.
 */
#include <fcntl.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kPage = 4096, kWordsPerPage = kPage / sizeof(uint64_t), kSparseSpread = 64 };

/* The heap's data: `count` pieces of `piece` bytes, which begin `stride` bytes apart. */
static struct {
  char* start;
  size_t piece, stride, count;
} heap;

static void require(bool condition, const char* what) {
  if (condition) return;
  perror(what);
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static uint64_t next_random(void) {
  static uint64_t state = 88172645463325252U;
  state ^= state << 13;
  state ^= state >> 7;
  return state ^= state << 17;
}

static void fill_randomly(char* start, size_t size) {
  for (size_t i = 0; i < size / sizeof(uint64_t); i++) ((uint64_t*)start)[i] = next_random();
}

/* A wave on a grid 4096 points wide. */
static void fill_with_field(double* field, size_t count) {
  enum { kWidth = 4096 };
  static double row[kWidth];
  for (size_t x = 0; x < kWidth; x++) row[x] = sin((double)x * 1e-3);
  for (size_t y = 0; y < count / kWidth; y++) {
    const double height = 20 * cos((double)y * 1e-3);
    for (size_t x = 0; x < kWidth; x++) field[y * kWidth + x] = 300 + height * row[x];
  }
}

/* Linked records of 48 to 112 bytes, each from a malloc() of its own. */
static void fill_with_objects(size_t size) {
  struct Object {
    struct Object* previous;
    uint64_t id;
    double price;
    uint32_t count;
    char name[];
  }* last = NULL;
  heap.start = sbrk(0);
  for (uint64_t id = 0; (char*)last < heap.start + size; id++) {
    const uint64_t bits = next_random();
    const size_t length = 8 + bits % 64;
    struct Object* object = calloc(1, sizeof *object + length);
    require(object != NULL, "calloc");
    *object = (struct Object){last, id, (double)(bits >> 8 & 0xffff) / 100, bits >> 24 & 0xff};
    for (size_t i = 0; i < 8; i++) object->name[i] = (char)('a' + (bits >> (32 + 4 * i) & 15));
    last = object;
  }
}

static void fill_heap(const char* kind, size_t size) {
  heap.piece = heap.stride = size;
  heap.count = 1;
  if (strcmp(kind, "objects") == 0) {
    fill_with_objects(size);
    return;
  }
  if (strcmp(kind, "sparse") == 0) {
    heap.piece = (size_t)16 * kPage;
    heap.stride = heap.piece * kSparseSpread;
    heap.count = size / heap.piece;
    heap.start = mmap(NULL, heap.count * heap.stride, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  } else {
    heap.start = malloc(size);
  }
  require(heap.start != NULL && heap.start != MAP_FAILED, "the heap");
  if (strcmp(kind, "doubles") == 0) {
    fill_with_field((double*)heap.start, size / sizeof(double));
    return;
  }
  for (size_t i = 0; i < heap.count; i++) fill_randomly(heap.start + i * heap.stride, heap.piece);
}

/* The children end when the parent does. */
static void fork_idle_children(size_t count) {
  int ends[2];
  char byte = 0;
  require(pipe(ends) == 0, "pipe");
  for (size_t i = 0; i < count; i++) {
    const pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) _exit(close(ends[1]) + (int)read(ends[0], &byte, 1));
  }
}

/* False if `what` is a kind of heap. */
static bool acquire(const char* what, size_t count) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (strcmp(what, "reserved") == 0) {
    char* start = mmap(NULL, count << 30, PROT_READ | PROT_WRITE, flags, -1, 0);
    require(start != MAP_FAILED, what);
    start[count << 29] = 1;
  } else if (strcmp(what, "mappings") == 0) {
    char* start = mmap(NULL, count * kPage, PROT_READ | PROT_WRITE, flags, -1, 0);
    require(start != MAP_FAILED, what);
    fill_randomly(start, count * kPage);
    for (size_t i = 0; i < count; i += 2) {
      require(mprotect(start + i * kPage, kPage, PROT_READ) == 0, what);
    }
  } else if (strcmp(what, "descriptors") == 0) {
    struct rlimit limit;
    require(getrlimit(RLIMIT_NOFILE, &limit) == 0, what);
    limit.rlim_cur = count + 100;
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "raise ulimit -Hn");
    for (size_t i = 0; i < count; i++) require(open("/dev/zero", O_RDONLY) >= 0, what);
  } else if (strcmp(what, "processes") == 0) {
    fork_idle_children(count - 1);
  } else if (strcmp(what, "pool") == 0) {
    fill_heap("random", count);
    fork_idle_children(8);
  } else {
    return false;
  }
  return true;
}

static double sum_of_heap(void) {
  uint64_t sum = 0;
  for (size_t piece = 0; piece < heap.count; piece++) {
    const uint64_t* words = (const uint64_t*)(heap.start + piece * heap.stride);
    for (size_t i = 0; i < heap.piece / sizeof *words; i++) sum += words[i] * (2 * i + piece + 1);
  }
  return (double)((sum ^ sum >> 32) & UINT32_MAX);
}

/* Only for a heap in one piece. */
static void change_one_page_in_100(void) {
  const size_t pages = heap.piece / kPage;
  for (size_t i = 0; i < pages / 100; i++) {
    ((uint64_t*)heap.start)[(100 * i + next_random() % 100) * kWordsPerPage]++;
  }
}

static double write_plainly(const char* path) {
  const double start = now();
  const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  for (size_t piece = 0; piece < heap.count; piece++) {
    for (size_t done = 0; done < heap.piece;) {
      const ssize_t put = write(fd, heap.start + piece * heap.stride + done, heap.piece - done);
      require(put > 0, path);
      done += put;
    }
  }
  require(fsync(fd) == 0 && close(fd) == 0, path);
  return now() - start;
}

static double read_plainly(const char* path) {
  const double start = now();
  const int fd = open(path, O_RDONLY);
  struct stat status;
  require(fstat(fd, &status) == 0, path);
  char* memory =
      mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (off_t done = 0; done < status.st_size;) {
    const ssize_t got = read(fd, memory + done, status.st_size - done);
    require(got > 0, path);
    done += got;
  }
  return now() - start;
}

/* The least pause that a forked snapshot allows. */
static double fork_plainly(void) {
  const double start = now();
  const pid_t child = fork();
  if (child == 0) _exit(0);
  const double seconds = now() - start;
  require(child > 0 && waitpid(child, NULL, 0) == child, "fork");
  return seconds;
}

/* In bytes. A save's writer is a child with a copy of the heap. */
static double peak_of_memory(void) {
  struct rusage own, children;
  require(getrusage(RUSAGE_SELF, &own) == 0 && getrusage(RUSAGE_CHILDREN, &children) == 0, "usage");
  return 1024 * fmax((double)own.ru_maxrss, (double)children.ru_maxrss);
}

static bool take_request(char* request, size_t room) {
  const int fd = open("request", O_RDONLY);
  if (fd < 0) return false;
  const ssize_t size = read(fd, request, room - 1);
  require(size > 0 && close(fd) == 0 && unlink("request") == 0, "request");
  request[size] = '\0';
  return true;
}

static void answer(double value) {
  char text[64];
  const int size = snprintf(text, sizeof text, "%.9f", value);
  const int fd = open("answer.new", O_WRONLY | O_CREAT | O_TRUNC, 0600);
  require(write(fd, text, size) == size && close(fd) == 0, "answer");
  require(rename("answer.new", "answer") == 0, "answer");
}

static void serve(void) {
  double longest_pause = 0;
  for (char request[4200] = ""; strcmp(request, "exit") != 0;) {
    for (double before = now(); !take_request(request, sizeof request);) {
      usleep(100);
      const double after = now();
      longest_pause = fmax(longest_pause, after - before);
      before = after;
    }
    double value = now();
    if (strcmp(request, "pause") == 0) value = longest_pause;
    if (strcmp(request, "peak") == 0) value = peak_of_memory();
    if (strcmp(request, "sum") == 0) value = sum_of_heap();
    if (strcmp(request, "fork") == 0) value = fork_plainly();
    if (strcmp(request, "change") == 0) change_one_page_in_100();
    if (strncmp(request, "write ", 6) == 0) value = write_plainly(request + 6);
    longest_pause = 0;
    answer(value);
  }
}

/* The best of many short batches, which other load on the machine can only slow down. */
static double time_of_pair(bool of_malloc) {
  const int pairs = of_malloc ? 100000 : 1000;
  double best = INFINITY;
  for (int batch = 0; batch < 200; batch++) {
    const double start = now();
    for (int i = 0; i < pairs && !of_malloc; i++) close(open("/dev/null", O_RDONLY));
    for (int i = 0; i < pairs && of_malloc; i++) {
      void* volatile block = malloc(16 + i % 256);
      free(block);
    }
    best = fmin(best, (now() - start) / pairs);
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc == 4 && strcmp(argv[1], "job") == 0) {
    const size_t amount = strtoull(argv[3], NULL, 10);
    if (!acquire(argv[2], amount)) fill_heap(argv[2], amount);
    serve();
  } else if (argc == 3 && strcmp(argv[1], "read") == 0) {
    printf("%g\n", read_plainly(argv[2]));
  } else if (argc == 2) {
    printf("%g\n", time_of_pair(strcmp(argv[1], "malloc") == 0));
  } else {
    return 2;
  }
  return 0;
}
