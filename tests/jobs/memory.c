/* Every kind of memory must come back with its bytes, protections and advice. */
#include <fcntl.h>
#include <malloc.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "scenario.h"

static const size_t kPage = 4096;
static const size_t kMiB = 1 << 20;

static char* map(size_t size, int protection, int flags) {
  char* memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  EXPECT(memory != MAP_FAILED);
  return memory;
}

static char* map_pattern(size_t size, unsigned seed) {
  char* memory = map(size, PROT_READ | PROT_WRITE, 0);
  write_pattern(memory, size, seed);
  return memory;
}

/* The permissions and VmFlags of the mapping around `address`, less the kernel's own bookkeeping.
 */
static void describe_mapping(const void* address, char* description, size_t size) {
  FILE* smaps = fopen("/proc/self/smaps", "r");
  char line[512];
  char access[5] = "";
  bool inside = false;
  description[0] = '\0';
  while (fgets(line, sizeof line, smaps) != NULL) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    if (sscanf(line, "%lx-%lx %4s", &start, &end, access) == 3) {
      inside = start <= (uintptr_t)address && (uintptr_t)address < end;
    } else if (inside && strncmp(line, "VmFlags:", 8) == 0) {
      size_t used = snprintf(description, size, "%s", access);
      for (char* flag = strtok(line + 8, " \n"); flag != NULL; flag = strtok(NULL, " \n")) {
        if (strstr("ac sd", flag) == NULL)
          used += snprintf(description + used, size - used, " %s", flag);
      }
    }
  }
  fclose(smaps);
  EXPECT(description[0] != '\0');
}

static void advice(void) {
  const int kinds[] = {MADV_NORMAL,   MADV_DONTFORK,   MADV_WIPEONFORK, MADV_DONTDUMP,
                       MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_SEQUENTIAL, MADV_RANDOM};
  enum { kAdvised = sizeof kinds / sizeof *kinds, kCount = kAdvised + 3 };
  const size_t size = 6 * kMiB;
  char* memory[kCount];
  char before[kCount][128];
  for (int i = 0; i < kAdvised; i++) madvise(memory[i] = map_pattern(size, i), size, kinds[i]);
  write_pattern(memory[kAdvised] = map(size, PROT_READ | PROT_WRITE, MAP_NORESERVE), size,
                kAdvised);
  write_pattern(memory[kAdvised + 1] = map(size, PROT_READ | PROT_WRITE, MAP_GROWSDOWN), size,
                kAdvised + 1);
  EXPECT(mlock(memory[kAdvised + 2] = map_pattern(size, kAdvised + 2), kPage) == 0);
  for (int i = 0; i < kCount; i++) describe_mapping(memory[i], before[i], sizeof before[i]);
  await_checkpoints();
  for (int i = 0; i < kCount; i++) {
    char after[128];
    describe_mapping(memory[i], after, sizeof after);
    if (strcmp(before[i], after) != 0) dprintf(STDERR_FILENO, "%s became %s\n", before[i], after);
    EXPECT(strcmp(before[i], after) == 0 && has_pattern(memory[i], size, i));
  }
}

/* Large enough that a save in the background puts off reading the flags of its mappings. */
static void large_with_advice(int kind) {
  const size_t size = 40 * kMiB;
  char* plain = map_pattern(size, 1);
  char* advised = map_pattern(256 << 10, 2);
  char before[128];
  char after[128];
  EXPECT(madvise(advised, 256 << 10, kind) == 0);
  describe_mapping(advised, before, sizeof before);
  await_checkpoints();
  describe_mapping(advised, after, sizeof after);
  EXPECT(has_pattern(plain, size, 1) && has_pattern(advised, 256 << 10, 2) &&
         strcmp(before, after) == 0);
}

static void large_not_dumped(void) { large_with_advice(MADV_DONTDUMP); }
static void large_not_forked(void) { large_with_advice(MADV_DONTFORK); }
static void large_wiped_on_fork(void) { large_with_advice(MADV_WIPEONFORK); }

static void guarded_data(void) {
  char* hidden = map_pattern(3 * kPage, 1);
  char* vast = map(kMiB << 16, PROT_NONE, 0);
  EXPECT(mprotect(vast + kMiB, kPage, PROT_READ | PROT_WRITE) == 0);
  write_pattern(vast + kMiB, kPage, 2);
  EXPECT(mprotect(hidden, 3 * kPage, PROT_NONE) == 0 &&
         mprotect(vast + kMiB, kPage, PROT_NONE) == 0);
  await_checkpoints();
  EXPECT(write(STDOUT_FILENO, hidden, 1) < 0 && errno == EFAULT);
  EXPECT(mprotect(hidden, 3 * kPage, PROT_READ) == 0 && mprotect(vast, 2 * kMiB, PROT_READ) == 0);
  EXPECT(has_pattern(hidden, 3 * kPage, 1) && has_pattern(vast + kMiB, kPage, 2) && vast[0] == 0);
}

static void thirty_thousand_mappings(void) {
  enum { kCount = 30000 };
  char* memory = map(kCount * kPage, PROT_READ | PROT_WRITE, 0);
  for (size_t i = 0; i < kCount; i++) write_pattern(memory + i * kPage, 8, i);
  for (size_t i = 0; i < kCount; i += 2)
    EXPECT(mprotect(memory + i * kPage, kPage, PROT_READ) == 0);
  await_checkpoints();
  for (size_t i = 0; i < kCount; i++) EXPECT(has_pattern(memory + i * kPage, 8, i));
  EXPECT(getcwd(memory + 2 * kPage, kPage) == NULL && getcwd(memory + 3 * kPage, kPage) != NULL);
}

static char* map_file_privately(const char* name, size_t size) {
  const int file = open(name, O_RDWR | O_CREAT, 0600);
  char* block = map_pattern(kMiB, 7);
  for (size_t done = 0; done < size; done += kMiB)
    EXPECT(write(file, block, kMiB) == (ssize_t)kMiB);
  char* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  EXPECT(memory != MAP_FAILED && close(file) == 0);
  return memory;
}

/* A small file travels in the image, and a large one is mapped again under its changed pages. */
static void changed_file_pages(void) {
  char* maps[] = {map_file_privately("small", 2 * kMiB), map_file_privately("large", 20 * kMiB)};
  for (int i = 0; i < 2; i++) {
    memset(maps[i], 0, kPage);
    write_pattern(maps[i] + kPage, kPage, 8);
  }
  await_checkpoints();
  for (int i = 0; i < 2; i++) {
    EXPECT(maps[i][0] == 0 && maps[i][kPage - 1] == 0 && has_pattern(maps[i] + kPage, kPage, 8));
    EXPECT(has_pattern(maps[i] + kMiB, kMiB, 7));
    EXPECT(madvise(maps[i], 2 * kPage, MADV_DONTNEED) == 0 && has_pattern(maps[i], kMiB, 7));
  }
}

static void heap_moves_both_ways(void) {
  char* start = sbrk(0);
  char* block = malloc(60000);
  write_pattern(block, 60000, 1);
  await_checkpoints();
  char* end = sbrk(0);
  EXPECT(end >= start && syscall(SYS_brk, 0) == (long)end);
  EXPECT(sbrk((intptr_t)(64 * kMiB)) == end);
  memset(end, 1, 64 * kMiB);
  EXPECT(brk(end) == 0 && syscall(SYS_brk, 0) == (long)end && has_pattern(block, 60000, 1));
  free(block);
}

static void aligned_blocks(void) {
  enum { kCount = 300 };
  char* blocks[kCount];
  for (size_t i = 0; i < kCount; i++)
    write_pattern(blocks[i] = valloc(i * 700 + 1), i * 700 + 1, i);
  declare_ready();
  /* Checkpoints land inside the allocator. */
  for (size_t round = 0; round < kCount || !may_proceed(); round++) {
    const size_t i = round * 7 % kCount;
    EXPECT(has_pattern(blocks[i], 1, i) && (uintptr_t)blocks[i] % kPage == 0);
    char* fresh = valloc(i * 700 + 1);
    memcpy(fresh, blocks[i], i * 700 + 1);
    free(blocks[i]);
    blocks[i] = fresh;
  }
  for (size_t i = 0; i < kCount; i++) EXPECT(has_pattern(blocks[i], i * 700 + 1, i));
}

static size_t read_own(const char* path, char* text, size_t size) {
  const int file = open(path, O_RDONLY);
  const ssize_t got = read(file, text, size);
  EXPECT(got > 0 && close(file) == 0);
  return got;
}

static void proc_shows_the_job(void) {
  const char* const paths[] = {"/proc/self/cmdline", "/proc/self/environ", "/proc/self/auxv",
                               "/proc/self/comm"};
  static char before[4][8192];
  static char after[8192];
  size_t sizes[4];
  for (int i = 0; i < 4; i++) sizes[i] = read_own(paths[i], before[i], sizeof after);
  await_checkpoints();
  for (int i = 0; i < 4; i++) {
    EXPECT(read_own(paths[i], after, sizeof after) == sizes[i] &&
           memcmp(before[i], after, sizes[i]) == 0);
  }
  memset(after, 0, sizeof after);
  EXPECT(readlink("/proc/self/exe", after, sizeof after) > 0 &&
         strcmp(basename(after), "memory") == 0);
}

static void clock_in_a_tight_loop(void) {
  struct timespec last = {0};
  declare_ready();
  while (!may_proceed()) {
    for (int i = 0; i < 50000; i++) {
      struct timespec now;
      EXPECT(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
      EXPECT(now.tv_sec > last.tv_sec ||
             (now.tv_sec == last.tv_sec && now.tv_nsec >= last.tv_nsec));
      last = now;
    }
  }
}

RUN_SCENARIOS(SCENARIO(advice), SCENARIO(large_not_dumped), SCENARIO(large_not_forked),
              SCENARIO(large_wiped_on_fork), SCENARIO(guarded_data),
              SCENARIO(thirty_thousand_mappings), SCENARIO(changed_file_pages),
              SCENARIO(heap_moves_both_ways), SCENARIO(aligned_blocks),
              SCENARIO(proc_shows_the_job), SCENARIO(clock_in_a_tight_loop))
