/* Processes that share memory copy-on-write. Each must get its own bytes back, and together they
 * must take no more memory than before. */
#include <sys/mman.h>

#include <signal.h>
#include "tests/jobs/file_helpers.h"

enum { kPage = 4096, kWorkers = 6 };

static size_t pages = 16384;
static uint64_t* table;
static uint8_t* versions; /* Who last wrote each page; 0 for a page that must be zeros. */
static struct {
  pid_t pids[32];
  _Atomic int started, ready, checked;
} * family;

static uint64_t word_of(size_t page, size_t word, unsigned version) {
  return version == 0 ? 0 : (page * 512 + word + 1) * 0x9e3779b97f4a7c15U * (2 * version + 1);
}

static void write_pages(size_t first, size_t end, size_t step, unsigned version) {
  for (size_t page = first; page < end; page += step) {
    for (size_t word = 0; word < 512; word++)
      table[page * 512 + word] = word_of(page, word, version);
    versions[page] = version;
  }
}

static void discard_pages(size_t first, size_t end) {
  EXPECT(madvise(table + first * 512, (end - first) * kPage, MADV_DONTNEED) == 0);
  memset(versions + first, 0, end - first);
}

static void check_pages(size_t first) {
  for (size_t page = first; page < pages; page++) {
    for (size_t word = 0; word < 512; word++)
      EXPECT(table[page * 512 + word] == word_of(page, word, versions[page]));
  }
}

static void make_table(void) {
  const char* mebibytes = getenv("MIB");
  if (mebibytes != NULL) pages = strtoul(mebibytes, NULL, 10) * 256;
  family = mmap(NULL, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  versions = calloc(pages, 1);
  table = mmap(NULL, pages * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  write_pages(0, pages, 1, 1);
  family->pids[family->started++] = getpid();
}

static bool fork_worker(void) {
  const int index = family->started++;
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child == 0) family->pids[index] = getpid();
  return child == 0;
}

/* The worker stays, so that its memory counts until the first process has measured. */
__attribute__((noreturn)) static void wait_as_worker(size_t first_page) {
  family->ready++;
  while (!may_proceed()) usleep(20000);
  check_pages(first_page);
  write_pages(first_page, first_page + 16, 1, 200);
  family->checked++;
  while (!has_mark("passed") && kill(family->pids[0], 0) == 0) usleep(20000);
  _exit(0);
}

static long proportional_kibibytes(void) {
  long sum = 0;
  for (int i = 0; i < family->started; i++) {
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/smaps_rollup", family->pids[i]);
    FILE* file = fopen(line, "r");
    EXPECT(file != NULL);
    while (fgets(line, sizeof line, file)) {
      if (strncmp(line, "Pss:", 4) == 0) sum += strtol(line + 4, NULL, 10);
    }
    fclose(file);
  }
  return sum;
}

static void check_family(size_t first_page) {
  while (family->ready < family->started - 1) usleep(1000);
  const long before = proportional_kibibytes();
  await_checkpoints();
  const long after = proportional_kibibytes();
  for (int tries = 0; family->checked < family->started - 1; tries++, usleep(1000))
    EXPECT(tries < 30000);
  check_pages(first_page);
  printf("%ld KiB before, %ld after\n", before, after);
  fflush(stdout);
  EXPECT(after < before + before / 10);
}

static void readers(void) {
  make_table();
  for (int i = 0; i < 8; i++) {
    if (fork_worker()) wait_as_worker(0);
  }
  check_family(0);
}

/* As reference counts do, the writes leave no two processes with an equal block. */
static void scattered_writers(void) {
  make_table();
  for (unsigned i = 0; i < kWorkers; i++) {
    if (!fork_worker()) continue;
    write_pages(i, pages, 8, 2 + i);
    wait_as_worker(0);
  }
  write_pages(7, pages, 8, 50);
  check_family(0);
}

static void parent_has_moved_on(void) {
  make_table();
  for (unsigned i = 0; i < kWorkers; i++) {
    if (fork_worker()) wait_as_worker(0);
    if (i % 3 == 2) write_pages(0, pages, 1, 2 + i);
  }
  check_family(0);
}

static void other_bounds_and_holes(void) {
  make_table();
  for (size_t i = 1; i <= kWorkers; i++) {
    if (!fork_worker()) continue;
    EXPECT(munmap(table, i * 37 * kPage) == 0);
    discard_pages(i * 1000, i * 1000 + 77);
    EXPECT(mprotect(table + (9000 + i) * 512, kPage, PROT_READ) == 0);
    wait_as_worker(i * 37);
  }
  discard_pages(10000, 12000);
  check_family(0);
}

static void two_families(void) {
  make_table();
  for (unsigned head = 0; head < 2; head++) {
    if (!fork_worker()) continue;
    write_pages(pages / 2, pages, 1, 2 + head);
    for (int i = 0; i < 3; i++) {
      if (fork_worker()) wait_as_worker(0);
    }
    wait_as_worker(0);
  }
  check_family(0);
}

static void orphans(void) {
  make_table();
  const pid_t middle = fork();
  if (middle == 0) {
    EXPECT(setsid() > 0);
    for (int i = 0; i < kWorkers; i++) {
      if (fork_worker()) wait_as_worker(0);
    }
    _exit(0);
  }
  expect_success(middle);
  check_family(0);
}

/* The image carries these files, and the restart finds none of them. */
static void versions_of_a_library(void) {
  enum { kSize = 2 << 20, kCount = 16 };
  void* mapped[2 * kCount];
  make_table();
  for (unsigned i = 0; i < kCount; i++) {
    const int fd = open("library", O_RDWR | O_CREAT, 0644);
    EXPECT(write(fd, table + (size_t)i * 512, kSize) == kSize);
    for (size_t j = 0; j < 2; j++)
      mapped[2 * (size_t)i + j] = mmap(NULL, kSize, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
    EXPECT(close(fd) == 0 && unlink("library") == 0);
  }
  const pid_t child = fork();
  if (child != 0) declare_ready();
  while (!may_proceed()) usleep(1000);
  for (unsigned i = 0; i < 2 * kCount; i++)
    EXPECT(memcmp(mapped[i], table + (size_t)(i / 2) * 512, kSize) == 0);
  if (child == 0) _exit(0);
  expect_success(child);
}

RUN_SCENARIOS(SCENARIO(versions_of_a_library), SCENARIO(readers), SCENARIO(scattered_writers),
              SCENARIO(parent_has_moved_on), SCENARIO(other_bounds_and_holes),
              SCENARIO(two_families), SCENARIO(orphans))
