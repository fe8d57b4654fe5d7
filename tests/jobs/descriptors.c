/* Descriptors of files, directories and devices. */
#include <dirent.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "tests/jobs/file_helpers.h"

static void offsets_and_sharing(void) {
  const int first = make_file("data", "abcdefgh", O_RDONLY);
  const int twin = dup(first);
  const int apart = open("data", O_RDONLY);
  const int far = make_file("sparse", "", O_WRONLY);
  EXPECT(reads(first, "ab") && lseek(far, 5LL << 32, SEEK_SET) > 0);
  await_checkpoints();
  EXPECT(reads(twin, "cd") && reads(first, "ef") && reads(apart, "abc"));
  EXPECT(lseek(far, 0, SEEK_CUR) == 5LL << 32 && size_of(far) == 0);
}

static void flags(void) {
  const int wanted[] = {O_RDONLY | O_NONBLOCK, O_WRONLY | O_APPEND | O_CLOEXEC,
                        O_RDWR | O_SYNC,       O_WRONLY | O_DSYNC,
                        O_RDONLY | O_NOATIME,  O_PATH | O_CLOEXEC};
  int fds[6];
  int status[6];
  close(make_file("data", "text", O_RDONLY));
  for (int i = 0; i < 6; i++) {
    fds[i] = open("data", wanted[i]);
    status[i] = fcntl(fds[i], F_GETFL);
  }
  const int truncating = open("once", O_WRONLY | O_CREAT | O_EXCL | O_TRUNC, 0444);
  EXPECT(writes(truncating, "kept "));
  await_checkpoints();
  for (int i = 0; i < 6; i++) {
    EXPECT(status[i] >= 0 && fcntl(fds[i], F_GETFL) == status[i]);
    EXPECT(fcntl(fds[i], F_GETFD) == ((wanted[i] & O_CLOEXEC) != 0));
  }
  EXPECT(writes(truncating, "on") && file_holds("once", "kept on") && mode_of(truncating) == 0444);
}

/* Nearly fills the table, in an order that the restart's is not. */
static void many_descriptors(void) {
  struct rlimit limit;
  EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  const int count = limit.rlim_max < 10200 ? (int)limit.rlim_max - 200 : 10000;
  limit.rlim_cur = count + 8;
  EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  close(make_file("data", "", O_RDONLY));
  for (int fd = 3; fd < count; fd++) {
    char name[32];
    snprintf(name, sizeof name, "own-%d", fd);
    const int made = fd % 3 == 2    ? dup(fd - 1)
                     : fd % 60 == 0 ? make_file(name, name, O_WRONLY)
                                    : open("data", O_RDONLY);
    EXPECT(made == fd && lseek(fd, fd, SEEK_SET) == fd);
  }
  await_checkpoints();
  for (int fd = 3; fd < count; fd++) {
    const bool has_twin = fd % 3 == 1 && fd + 1 < count;
    EXPECT(lseek(fd, 0, SEEK_CUR) == (has_twin ? fd + 1 : fd));
    if (has_twin) EXPECT(lseek(fd, 1, SEEK_SET) == 1 && lseek(fd + 1, 0, SEEK_CUR) == 1);
    if (has_twin) EXPECT(lseek(fd, fd + 1, SEEK_SET) > 0);
  }
  for (int fd = count; fd < count + 8; fd++) EXPECT(dup(0) == fd);
}

static void awkward_names(void) {
  char longest[256] = {0};
  memset(longest, 'n', 255);
  const char* names[] = {"a b", "new\nline", "\xff\xfe", "x (deleted)", "back\\012slash", longest};
  int fds[6];
  for (int i = 0; i < 6; i++) fds[i] = make_file(names[i], "old", O_RDWR);
  await_checkpoints();
  for (int i = 0; i < 6; i++) EXPECT(writes(fds[i], "n") && file_holds(names[i], "nld"));
}

static void renamed_and_linked(void) {
  const int renamed = make_file("first", "", O_WRONLY);
  const int linked = make_file("draft", "", O_WRONLY);
  EXPECT(mkdir("inner", 0777) == 0 && rename("first", "inner/second") == 0);
  EXPECT(link("draft", "final") == 0 && unlink("draft") == 0);
  await_checkpoints();
  EXPECT(writes(renamed, "one") && file_holds("inner/second", "one") && !has_mark("first"));
  EXPECT(writes(linked, "two") && file_holds("final", "two") && !has_mark("draft"));
}

static void deleted(void) {
  const int writer = make_file("scratch", "abc", O_WRONLY | O_APPEND);
  const int reader = open("scratch", O_RDONLY);
  const int path_only = open("scratch", O_PATH);
  const int sparse = make_file("sparse", "", O_RDWR);
  const int silly = make_file(".nfs00000000012a0b4400000001", "on NFS", O_RDONLY);
  EXPECT(unlink("scratch") == 0 && unlink("sparse") == 0 && fchmod(writer, 0) == 0);
  close(make_file("scratch", "a stranger", O_RDONLY));
  EXPECT(reads(reader, "a") && pwrite(sparse, "far", 3, 1LL << 38) == 3);
  await_checkpoints();
  EXPECT(writes(writer, "d") && reads(reader, "bcd") && size_of(path_only) == 4);
  EXPECT(mode_of(reader) == 0 && status_of(reader).st_nlink == 0);
  EXPECT(file_holds("scratch", "a stranger") && !has_mark("sparse"));
  EXPECT(lseek(sparse, 1LL << 38, SEEK_SET) > 0 && reads(sparse, "far"));
  EXPECT(status_of(sparse).st_blocks < 10000);
  EXPECT(reads(silly, "on NFS") && status_of(silly).st_nlink == 0);
}

static void temporary_file_gets_a_name(void) {
  const int fd = open(".", O_TMPFILE | O_WRONLY, 0640);
  EXPECT(writes(fd, "before "));
  await_checkpoints();
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  EXPECT(writes(fd, "after") && linkat(AT_FDCWD, path, AT_FDCWD, "done", AT_SYMLINK_FOLLOW) == 0);
  EXPECT(file_holds("done", "before after") && mode_of(fd) == 0640);
}

static void directories(void) {
  enum { kEntries = 3000 }; /* More than readdir() fetches at once. */
  static bool seen[kEntries];
  EXPECT(mkdir("full", 0777) == 0 && mkdir("gone", 0777) == 0 && symlink("none", "link") == 0);
  for (int i = 0; i < kEntries; i++) {
    char name[32];
    snprintf(name, sizeof name, "full/%d", i);
    EXPECT(mknod(name, S_IFREG | 0600, 0) == 0);
  }
  DIR* listing = opendir("full");
  const int path_only = open("full", O_PATH);
  const int link = open("link", O_PATH | O_NOFOLLOW);
  const int gone = open("gone", O_RDONLY);
  EXPECT(rmdir("gone") == 0);
  int count = 0;
  for (struct dirent* entry; (entry = readdir(listing)) != NULL;) {
    if (entry->d_name[0] == '.') continue;
    const long number = strtol(entry->d_name, NULL, 10);
    EXPECT(!seen[number]);
    seen[number] = true;
    if (++count == 10) await_checkpoints();
  }
  EXPECT(count == kEntries && faccessat(path_only, "7", F_OK, 0) == 0);
  EXPECT(S_ISLNK(status_of(link).st_mode) && S_ISDIR(status_of(gone).st_mode));
  EXPECT(status_of(gone).st_nlink == 0 && !has_mark("gone"));
}

static void devices(void) {
  const char* names[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"};
  int fds[5];
  for (int i = 0; i < 5; i++) fds[i] = open(names[i], O_RDWR);
  await_checkpoints();
  for (int i = 0; i < 5; i++) {
    struct stat named;
    EXPECT(stat(names[i], &named) == 0 && status_of(fds[i]).st_rdev == named.st_rdev);
  }
}

static void kernel_files(void) {
  const int own = open("/proc/self/stat", O_RDONLY);
  const int thread = open("/proc/thread-self/comm", O_RDONLY);
  const int directory = open("/proc/self", O_RDONLY);
  const int memory = open("/proc/meminfo", O_RDONLY);
  const int cpus = open("/sys/devices/system/cpu/online", O_RDONLY);
  EXPECT(reads(memory, "Mem"));
  await_checkpoints();
  char start[64];
  snprintf(start, sizeof start, "%d (descriptors)", getpid());
  EXPECT(reads(own, start) && reads(openat(directory, "stat", O_RDONLY), start));
  EXPECT(reads(thread, "descriptors") && reads(memory, "Total:") && reads(cpus, "0"));
}

static short lock_at(const char* name, off_t at) {
  /* Never closed, which would drop the process's locks. */
  struct flock probe = {.l_type = F_WRLCK, .l_start = at, .l_len = 1};
  EXPECT(fcntl(open(name, O_RDWR), F_OFD_GETLK, &probe) == 0);
  return probe.l_type;
}

static void lock_range(int fd, int command, short type, off_t start, off_t length) {
  const struct flock range = {.l_type = type, .l_start = start, .l_len = length};
  EXPECT(fcntl(fd, command, &range) == 0);
}

static void locks(void) {
  const int whole = make_file("whole", "", O_RDONLY);
  const int ranges = make_file("ranges", "", O_RDWR);
  const int second = open("ranges", O_RDWR);
  EXPECT(mkdir("inner", 0777) == 0 && flock(open("inner", O_RDONLY), LOCK_EX) == 0);
  EXPECT(flock(whole, LOCK_SH) == 0);
  lock_range(ranges, F_SETLK, F_WRLCK, 10, 5);
  lock_range(ranges, F_SETLK, F_RDLCK, 100, 0);
  lock_range(second, F_OFD_SETLK, F_WRLCK, 50, 1);
  await_checkpoints();
  const int rival = open("whole", O_RDONLY);
  EXPECT(flock(rival, LOCK_EX | LOCK_NB) == -1 && flock(rival, LOCK_SH | LOCK_NB) == 0);
  EXPECT(flock(open("inner", O_RDONLY), LOCK_SH | LOCK_NB) == -1);
  EXPECT(lock_at("ranges", 9) == F_UNLCK && lock_at("ranges", 14) == F_WRLCK);
  EXPECT(lock_at("ranges", 15) == F_UNLCK && lock_at("ranges", 1L << 40) == F_RDLCK);
  EXPECT(close(ranges) == 0 && lock_at("ranges", 10) == F_UNLCK);
  EXPECT(lock_at("ranges", 50) == F_WRLCK && close(second) == 0);
  EXPECT(lock_at("ranges", 50) == F_UNLCK);
}

static int tree_input;

static void lock_and_read_in_child(void) {
  lock_range(tree_input, F_SETLK, F_WRLCK, 1, 1);
  const int own = open("/proc/self/stat", O_RDONLY);
  await_checkpoints();
  char start[32];
  snprintf(start, sizeof start, "%d ", getpid());
  EXPECT(reads(own, start) && reads(tree_input, "abc"));
  for (off_t at = 0; at < 2; at++) {
    struct flock probe = {.l_type = F_WRLCK, .l_start = at, .l_len = 1};
    EXPECT(fcntl(tree_input, F_OFD_GETLK, &probe) == 0);
    EXPECT(probe.l_pid == (at == 0 ? getppid() : getpid()));
  }
}

static void tree_shares_an_offset_but_not_locks(void) {
  tree_input = make_file("data", "abcdef", O_RDWR);
  lock_range(tree_input, F_SETLK, F_WRLCK, 0, 1);
  expect_success(start_child(lock_and_read_in_child));
  EXPECT(reads(tree_input, "def"));
}

RUN_SCENARIOS(SCENARIO(offsets_and_sharing), SCENARIO(flags), SCENARIO(many_descriptors),
              SCENARIO(awkward_names), SCENARIO(renamed_and_linked), SCENARIO(deleted),
              SCENARIO(temporary_file_gets_a_name), SCENARIO(directories), SCENARIO(devices),
              SCENARIO(kernel_files), SCENARIO(locks),
              SCENARIO(tree_shares_an_offset_but_not_locks))
