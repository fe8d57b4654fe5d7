/* Mappings whose contents or attributes the kernel's lists do not show at first sight. */
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "host_needs.h"

enum { kPage = 4096, kHugePage = 2 << 20, kReadWrite = PROT_READ | PROT_WRITE };

static char* map(size_t size, int flags, int fd) {
  char* memory = mmap(NULL, size, kReadWrite, flags, fd, 0);
  require_of_host(memory != MAP_FAILED || (flags & MAP_HUGETLB) == 0);
  EXPECT(memory != MAP_FAILED);
  return memory;
}

/* After a restart the kernel joins the two, and reports one count of pages for both. */
char initialised_data[8 << 20] = {1};
static char static_array[1200UL << 20];

static void sparse_static_array(void) {
  write_pattern(static_array + kPage, 2 * kPage, 1);
  await_checkpoints();
  EXPECT(initialised_data[0] == 1 && has_pattern(static_array + kPage, 2 * kPage, 1));
}

static void hugetlb_pages(void) {
  char* memory = map(2UL << 30, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE, -1);
  munmap(map(kHugePage, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1), kHugePage);
  write_pattern(memory + kHugePage, kPage, 1);
  await_checkpoints();
  EXPECT(has_pattern(memory + kHugePage, kPage, 1));
}

static int deleted_file(void) {
  const int fd = open("gone", O_RDWR | O_CREAT | O_EXCL, 0600);
  EXPECT(fd >= 0 && unlink("gone") == 0);
  return fd;
}

static void check_private_mapping_follows(int fd) {
  EXPECT(pwrite(fd, "a", 1, 0) == 1 && pwrite(fd, "b", 1, 2 * kPage - 1) == 1);
  char* memory = map(2 * kPage, MAP_PRIVATE, fd);
  memory[0] = 'p';
  await_checkpoints();
  EXPECT(pwrite(fd, "c", 1, kPage) == 1 && memory[kPage] == 'c' && memory[0] == 'p');
  EXPECT(madvise(memory, kPage, MADV_DONTNEED) == 0 && memory[0] == 'a');
}

static void private_mapping_of_memfd(void) { check_private_mapping_follows(memfd_create("m", 0)); }
static void private_mapping_of_deleted_file(void) { check_private_mapping_follows(deleted_file()); }

static void private_mapping_of_named_file(void) {
  check_private_mapping_follows(open("data", O_RDWR | O_CREAT, 0600));
}

static void private_and_shared_mapping_without_descriptor(void) {
  const int fd = deleted_file();
  EXPECT(pwrite(fd, "z", 1, 2 * kPage) == 1);
  char* own = map(3 * kPage, MAP_PRIVATE, fd);
  char* shared = map(2 * kPage, MAP_SHARED, fd);
  EXPECT(close(fd) == 0);
  shared[0] = 's';
  own[0] = 'p';
  await_checkpoints();
  shared[kPage] = 't';
  EXPECT(shared[0] == 's' && own[0] == 'p' && own[kPage] == 't');
  EXPECT(madvise(own + 2 * kPage, kPage, MADV_DONTNEED) == 0 && own[2 * kPage] == 'z');
}

static void date_and_mode_of_nameless_files(void) {
  const int files[] = {deleted_file(), memfd_create("m", 0)};
  const struct timespec dates[] = {{1000000000, 7000}, {1000000000, 7000}};
  for (int i = 0; i < 2; i++) {
    EXPECT(write(files[i], "text", 4) == 4 && fchmod(files[i], 05750) == 0);
    EXPECT(futimens(files[i], dates) == 0);
  }
  await_checkpoints();
  for (int i = 0; i < 2; i++) {
    struct stat status;
    EXPECT(fstat(files[i], &status) == 0 && (status.st_mode & ALLPERMS) == 05750);
    EXPECT(status.st_mtim.tv_sec == 1000000000 && status.st_mtim.tv_nsec == 7000);
  }
}

static bool is_readable(const char* address) {
  return access(address, F_OK) == 0 || errno != EFAULT;
}

static void guard_pages(void) {
  enum { kInstallGuard = 102 };
  char* memory = map(3 * kPage, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  write_pattern(memory + 2 * kPage, kPage, 1);
  require_of_host(madvise(memory + kPage, kPage, kInstallGuard) == 0);
  await_checkpoints();
  EXPECT(is_readable(memory) && has_pattern(memory + 2 * kPage, kPage, 1));
  EXPECT(is_readable(memory + kPage) == has_mark("unguarded"));
}

static void sealed_mapping(void) {
  enum { kSealCall = 462 };
  char* memory = map(kPage, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  write_pattern(memory, kPage, 1);
  require_of_host(syscall(kSealCall, memory, kPage, 0) == 0);
  await_checkpoints();
  EXPECT(has_pattern(memory, kPage, 1) && munmap(memory, kPage) < 0 && errno == EPERM);
}

static int policy_at(const char* address) {
  int mode = -1;
  EXPECT(syscall(SYS_get_mempolicy, &mode, NULL, 0, address, MPOL_F_ADDR) == 0);
  return mode;
}

static void numa_policy_of_mapping(void) {
  const unsigned long first_node = 1;
  char* memory = map(2 * kPage, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  require_of_host(syscall(SYS_mbind, memory, kPage, MPOL_BIND, &first_node, 64, 0) == 0);
  write_pattern(memory, 2 * kPage, 1);
  await_checkpoints();
  EXPECT(policy_at(memory) == MPOL_BIND && policy_at(memory + kPage) == MPOL_DEFAULT);
}

static void future_mappings_are_locked(void) {
  EXPECT(mlockall(MCL_FUTURE | MCL_ONFAULT) == 0);
  await_checkpoints();
  char* memory = map(kPage, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  unsigned char in_core = 1;
  EXPECT(mincore(memory, kPage, &in_core) == 0 && (in_core & 1) == 0);
  EXPECT(madvise(memory, kPage, MADV_DONTNEED) < 0 && errno == EINVAL);
}

/* The copy in the memfd runs this scenario again, and in the end runs itself once more. */
static void program_in_memfd(void) {
  char link[64] = "";
  EXPECT(readlink("/proc/self/exe", link, sizeof link - 1) > 0);
  if (has_mark("proceed")) return;
  if (strncmp(link, "/memfd:", 7) != 0) {
    const int from = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    const int to = memfd_create("copy", MFD_CLOEXEC);
    char buffer[kPage];
    for (ssize_t size = 0; (size = read(from, buffer, kPage)) > 0;)
      EXPECT(write(to, buffer, size) == size);
    EXPECT(rmdir("started") == 0);
    fexecve(to, (char*[]){"copy", "program_in_memfd", NULL}, environ);
    EXPECT(false);
  }
  await_checkpoints();
  EXPECT(rmdir("started") == 0);
  execl("/proc/self/exe", "copy", "program_in_memfd", NULL);
  EXPECT(false);
}

RUN_SCENARIOS(SCENARIO(sparse_static_array), SCENARIO(hugetlb_pages),
              SCENARIO(private_mapping_of_memfd), SCENARIO(private_mapping_of_deleted_file),
              SCENARIO(private_and_shared_mapping_without_descriptor),
              SCENARIO(private_mapping_of_named_file), SCENARIO(date_and_mode_of_nameless_files),
              SCENARIO(guard_pages), SCENARIO(sealed_mapping), SCENARIO(numa_policy_of_mapping),
              SCENARIO(future_mappings_are_locked), SCENARIO(program_in_memfd))
