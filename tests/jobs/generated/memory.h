/* Random changes to a process's memory. The audit checks the result, so the job only remembers
 * where it may write. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "chance.h"
#include "contract.h"

#ifndef STATIC_ARRAY_SIZE
#define STATIC_ARRAY_SIZE (64 << 10)
#define INITIALISED_ARRAY_SIZE (16 << 10)
#endif

enum { PAGE = 4096, AREA_PAGES = 192, MOST_PAGES_AT_ONCE = 24 };

/* The first two pages are the idle buffer and the queues' counters. */
static char* const changing_pages = (char*)GENERATED_AREA + 16 * PAGE;
static char* const vast_mapping = changing_pages + AREA_PAGES * PAGE;
static const size_t vast_size = (1UL << 30) + (64 << 20);

static bool is_writable[AREA_PAGES];
static bool has_vast_mapping;
static volatile char initialised_array[INITIALISED_ARRAY_SIZE] = {1};
static volatile char static_array[STATIC_ARRAY_SIZE];

static inline void scribble(volatile char* start, size_t size) {
  const size_t at = below(size - 64);
  write_pattern((char*)start + at, 64, below(1000));
}

static inline int file_to_map(size_t size, bool is_shared) {
  static unsigned files;
  char name[64];
  snprintf(name, sizeof name, "mapped-%u-%u", below(1U << 30), files++);
  unlink(name); /* A run that was killed may have made it. */
  const int fd = one_in(2) ? memfd_create(name, 0) : open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
  EXPECT(ftruncate(fd, (off_t)size) == 0);
  EXPECT(pwrite(fd, name, strlen(name), below(size - sizeof name)) > 0);
  if (one_in(is_shared ? 2 : 4)) unlink(name);
  return fd;
}

static inline void map_pages(char* start, size_t size) {
  const bool is_shared = one_in(4);
  const int fd = one_in(3) ? file_to_map(size, is_shared) : -1;
  const int flags = (is_shared ? MAP_SHARED : MAP_PRIVATE) | (fd < 0 ? MAP_ANONYMOUS : 0);
  EXPECT(mmap(start, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0) == start);
  if (fd >= 0) close(fd);
}

/* Calls on pages that are not all mapped fail half-way, which is as good a change as any. */
static inline void change_pages(void) {
  static const int advice[] = {MADV_DONTFORK, MADV_DOFORK,     MADV_WIPEONFORK, MADV_DONTDUMP,
                               MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_SEQUENTIAL, MADV_RANDOM,
                               MADV_NORMAL,   MADV_DONTNEED};
  static const int protections[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_EXEC};
  const unsigned count = 1 + below(MOST_PAGES_AT_ONCE), first = below(AREA_PAGES - count + 1);
  char* const start = changing_pages + (size_t)first * PAGE;
  const size_t size = (size_t)count * PAGE;
  const unsigned step = below(8);
  if (step < 3) map_pages(start, size);
  if (step == 3) munmap(start, size);
  if (step == 4) mprotect(start, size, ANY(protections));
  if (step == 5 || step == 6) madvise(start, size, ANY(advice));
  if (step < 5) memset(&is_writable[first], step < 3, count);
  for (unsigned page = first; page < first + count; page++) {
    if (is_writable[page] && one_in(3)) scribble(changing_pages + (size_t)page * PAGE, PAGE);
  }
}

static inline void change_memory(void) {
  for (int i = 0; i < 4; i++) change_pages();
  if (!has_vast_mapping && one_in(200)) {
    EXPECT(mmap(vast_mapping, vast_size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == vast_mapping);
    madvise(vast_mapping, vast_size, MADV_NOHUGEPAGE);
    has_vast_mapping = true;
  }
  if (has_vast_mapping) scribble(vast_mapping, vast_size);
  if (one_in(3)) scribble(initialised_array, sizeof initialised_array);
  scribble(static_array, 64 << 10);
  if (one_in(2)) scribble(malloc(5000), 5000);
}
