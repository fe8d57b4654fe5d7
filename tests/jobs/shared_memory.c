/* Shared mappings, memfds, and POSIX shared memory and semaphores. */
#include <semaphore.h>
#include <sys/mman.h>

#include "tests/jobs/file_helpers.h"

static const size_t kPage = 4096;
static const size_t kMiB = 1 << 20;
enum { kReadWrite = PROT_READ | PROT_WRITE, kSealFutureWrite = 0x10 };

static char* map(int fd, size_t size, int protection, int flags, size_t offset) {
  char* memory = mmap(NULL, size, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);
  EXPECT(memory != MAP_FAILED);
  return memory;
}

static int sized(int fd, size_t size) {
  EXPECT(ftruncate(fd, size) == 0);
  return fd;
}

static void file_without_a_descriptor(void) {
  const int fd = make_file("data", "old text", O_RDWR);
  char* writable = map(fd, kPage, kReadWrite, MAP_SHARED, 0);
  char* unlockable = map(fd, kPage, PROT_READ, MAP_SHARED, 0);
  close(fd);
  const int reader = open("data", O_RDONLY);
  char* view = map(reader, kPage, PROT_READ, MAP_SHARED, 0);
  close(reader);
  writable[0] = 'O';
  await_checkpoints();
  EXPECT(mprotect(view, kPage, kReadWrite) == -1 && mprotect(unlockable, kPage, kReadWrite) == 0);
  writable[1] = 'L';
  unlockable[2] = 'D';
  EXPECT(strcmp(view, "OLD text") == 0 && file_holds("data", "OLD text"));
}

static void large_private_mapping(void) {
  const int fd = sized(make_file("data", "start", O_RDWR), 512 * kMiB);
  EXPECT(pwrite(fd, "far", 3, 300 * kMiB) == 3);
  char* memory = map(fd, 512 * kMiB, kReadWrite, MAP_PRIVATE, 0);
  close(fd);
  memory[0] = 'S';
  await_checkpoints();
  EXPECT(strcmp(memory, "Start") == 0 && strcmp(memory + 300 * kMiB, "far") == 0);
  EXPECT(madvise(memory, kPage, MADV_DONTNEED) == 0 && strcmp(memory, "start") == 0);
}

static void deleted_file_in_overlapping_windows(void) {
  const int fd = sized(make_file("data", "", O_RDWR), 6 * kPage);
  char* low = map(fd, 3 * kPage, kReadWrite, MAP_SHARED, kPage);
  char* high = map(fd, 64 * kPage, kReadWrite, MAP_SHARED, 3 * kPage); /* Beyond the end. */
  EXPECT(close(fd) == 0 && unlink("data") == 0);
  write_pattern(low, 2 * kPage, 1);
  write_pattern(high, 3 * kPage, 2);
  EXPECT(mprotect(low, kPage, PROT_NONE) == 0);
  await_checkpoints();
  EXPECT(mprotect(low, kPage, PROT_READ) == 0 && has_pattern(low, 2 * kPage, 1));
  EXPECT(has_pattern(high, 3 * kPage, 2) && !has_mark("data"));
  write_pattern(high, kPage, 3);
  EXPECT(has_pattern(low + 2 * kPage, kPage, 3));
}

static void deleted_file_with_a_descriptor(void) {
  const int fd = make_file("data", "text", O_RDWR);
  char* memory = map(fd, kPage, kReadWrite, MAP_SHARED, 0);
  EXPECT(unlink("data") == 0);
  await_checkpoints();
  memory[0] = 'n';
  EXPECT(reads(fd, "next") && is_at_end(fd));
}

static void sparse_anonymous_memory(void) {
  const size_t size = 2048 * kMiB;
  char* memory = map(-1, size, kReadWrite, MAP_SHARED | MAP_NORESERVE, 0);
  write_pattern(memory + size / 4, kPage, 1);
  /* The page leaves the page table, but not the memory. */
  EXPECT(madvise(memory, size, MADV_DONTNEED) == 0);
  await_checkpoints();
  unsigned char in_core = 1;
  EXPECT(mincore(memory + size / 2, kPage, &in_core) == 0 && in_core == 0);
  EXPECT(has_pattern(memory + size / 4, kPage, 1) && memory[size - 1] == 0);
}

static void sealed_memfds(void) {
  const int frozen = memfd_create("frozen", MFD_ALLOW_SEALING);
  const int plain = memfd_create("plain", 0);
  const int mapped = sized(memfd_create("mapped", MFD_ALLOW_SEALING), kPage);
  char* memory = map(mapped, kPage, kReadWrite, MAP_SHARED, 0);
  EXPECT(writes(frozen, "text") && fcntl(frozen, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW) == 0);
  fcntl(mapped, F_ADD_SEALS, kSealFutureWrite | F_SEAL_SEAL); /* Old kernels refuse. */
  const int fds[] = {frozen, plain, mapped};
  int seals[3];
  for (int i = 0; i < 3; i++) seals[i] = fcntl(fds[i], F_GET_SEALS);
  await_checkpoints();
  for (int i = 0; i < 3; i++) EXPECT(seals[i] > 0 && fcntl(fds[i], F_GET_SEALS) == seals[i]);
  EXPECT(lseek(frozen, -4, SEEK_CUR) == 0 && reads(frozen, "text"));
  memory[0] = 'x';
  char path[64];
  char name[64] = {0};
  snprintf(path, sizeof path, "/proc/self/fd/%d", plain);
  EXPECT(reads(mapped, "x") && readlink(path, name, sizeof name - 1) > 0);
  EXPECT(strcmp(name, "/memfd:plain (deleted)") == 0);
}

/* Both are named after the test's directory, so that the test can remove them. */
static void posix_objects(void) {
  char name[sizeof scenario_home];
  strcpy(name, scenario_home);
  for (char* slash; (slash = strchr(name + 1, '/')) != NULL;) *slash = '-';
  const int fd = sized(shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600), 20 * kMiB);
  char* memory = map(fd, 20 * kMiB, kReadWrite, MAP_SHARED, 0);
  sem_t* semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, 5);
  EXPECT(close(fd) == 0 && semaphore != SEM_FAILED);
  strcpy(memory, "before ");
  await_checkpoints();
  strcat(memory, "after");
  EXPECT(reads(shm_open(name, O_RDONLY, 0), "before after") && sem_post(semaphore) == 0);
  int value = 0;
  EXPECT(sem_getvalue(sem_open(name, 0), &value) == 0 && value == 6);
  EXPECT(shm_unlink(name) == 0 && sem_unlink(name) == 0);
}

static char* tree_memory;

static void use_upper_pages(void) {
  EXPECT(munmap(tree_memory, kPage) == 0);
  while (!may_proceed()) usleep(1000);
  EXPECT(has_pattern(tree_memory + 2 * kPage, kPage, 2));
  write_pattern(tree_memory + kPage, kPage, 3);
}

static void tree_maps_different_parts(void) {
  tree_memory = map(-1, 3 * kPage, kReadWrite, MAP_SHARED, 0);
  write_pattern(tree_memory, kPage, 1);
  write_pattern(tree_memory + 2 * kPage, kPage, 2);
  const pid_t child = start_child(use_upper_pages);
  EXPECT(munmap(tree_memory + 2 * kPage, kPage) == 0);
  await_checkpoints();
  expect_success(child);
  EXPECT(has_pattern(tree_memory, kPage, 1) && has_pattern(tree_memory + kPage, kPage, 3));
}

RUN_SCENARIOS(SCENARIO(file_without_a_descriptor), SCENARIO(large_private_mapping),
              SCENARIO(deleted_file_in_overlapping_windows),
              SCENARIO(deleted_file_with_a_descriptor), SCENARIO(sparse_anonymous_memory),
              SCENARIO(sealed_memfds), SCENARIO(posix_objects), SCENARIO(tree_maps_different_parts))
