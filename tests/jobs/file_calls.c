/* Each scenario changes files through one family of calls, between the gates of
 * tests/system/gated.py. With no argument, this lists the scenarios. */
#include <aio.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>
#include <wchar.h>

#define CHECK(condition)                                          \
  do {                                                            \
    if (!(condition)) {                                           \
      fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition); \
      exit(1);                                                    \
    }                                                             \
  } while (0)

enum { kFiles = 8, kFileSize = 200000 };

static struct iovec piece = {"piece", 5};

/* The files are called 0 to 7. */
static int open_number(int number, int flags) {
  const char name[] = {(char)('0' + number), '\0'};
  const int fd = open(name, flags, 0644);
  CHECK(fd >= 0);
  return fd;
}

static void stdio(void) {
  FILE* updated = fopen("0", "r+");
  FILE* appended = fopen("1", "a");
  FILE* wide = fopen("2", "r+");
  CHECK(fseek(updated, 100000, SEEK_SET) == 0 && fputs("x", updated) >= 0 && fflush(updated) == 0);
  CHECK(fprintf(appended, "%d", 1) > 0 && freopen("3", "w", appended) != NULL);
  CHECK(fwprintf(wide, L"wide") > 0 && freopen(NULL, "w", wide) != NULL);
  CHECK(dprintf(open_number(4, O_WRONLY), "%s", "text") == 4 && fopen("new", "wx") != NULL);
}

static void vectors(void) {
  CHECK(writev(open_number(0, O_WRONLY), &piece, 1) == 5);
  CHECK(pwritev(open_number(1, O_WRONLY), &piece, 1, 65534) == 5);
  CHECK(pwritev2(open_number(2, O_WRONLY), &piece, 1, -1, 0) == 5);
  CHECK(pwritev2(open_number(3, O_WRONLY), &piece, 1, 0, RWF_APPEND) == 5);
  CHECK(pwrite(open_number(4, O_WRONLY | O_APPEND), "x", 1, 0) == 1);
}

static void copies(void) {
  const int source = open_number(0, O_RDONLY);
  int ends[2];
  off64_t offset = 70000;
  CHECK(copy_file_range(source, NULL, open_number(1, O_WRONLY), &offset, 99, 0) == 99);
  CHECK(sendfile(open_number(2, O_WRONLY), source, NULL, 99) == 99);
  CHECK(pipe(ends) == 0 && write(ends[1], "abc", 3) == 3);
  CHECK(splice(ends[0], NULL, open_number(3, O_WRONLY), NULL, 3, 0) == 3);
}

static void sizes(void) {
  CHECK(truncate("0", 5) == 0 && ftruncate(open_number(1, O_WRONLY | O_APPEND), 70000) == 0);
  CHECK(posix_fallocate(open_number(2, O_WRONLY), 0, 3L * kFileSize) == 0 && creat("3", 0) >= 0);
  CHECK(fallocate(open_number(4, O_WRONLY), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 9, 9) == 0);
}

static void reused_descriptors(void) {
  int ends[2];
  CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
  CHECK(dup2(open_number(0, O_WRONLY), ends[1]) >= 0 && write(ends[1], "x", 1) == 1);
  const int second = open_number(1, O_WRONLY);
  CHECK(syscall(SYS_close, ends[1]) == 0 && fcntl(second, F_DUPFD, ends[1]) == ends[1]);
  CHECK(write(ends[1], "x", 1) == 1);
  const int appending = open_number(2, O_WRONLY | O_APPEND);
  CHECK(write(appending, "x", 1) == 1 && fcntl(appending, F_SETFL, 0) == 0);
  CHECK(pwrite(appending, "x", 1, 0) == 1);
}

static void unique_names(void) {
  char file[] = "fileXXXXXX";
  char suffixed[] = "fileXXXXXX.txt";
  char directory[] = "directoryXXXXXX";
  char malformed[] = "fileXXXXX";
  CHECK(mkstemp(file) >= 0 && mkostemps(suffixed, 4, O_CLOEXEC) >= 0 && mkdtemp(directory) != NULL);
  CHECK(strstr(suffixed, "XXXXXX") == NULL && mkstemp(malformed) < 0);
  char link[32];
  const int nameless = open(".", O_TMPFILE | O_WRONLY, 0644);
  snprintf(link, sizeof link, "/proc/self/fd/%d", nameless);
  CHECK(write(nameless, "x", 1) == 1 &&
        linkat(AT_FDCWD, link, AT_FDCWD, "named", AT_SYMLINK_FOLLOW) == 0);
  CHECK(write(nameless, "y", 1) == 1);
}

static void names(void) {
  const int inner = open("inner", O_PATH);
  const struct sockaddr_un address = {AF_UNIX, "socket"};
  CHECK(renameat2(AT_FDCWD, "0", AT_FDCWD, "1", RENAME_EXCHANGE) == 0 && remove("2") == 0);
  CHECK(renameat(AT_FDCWD, "3", inner, "moved") == 0 && mkdirat(inner, "../made/", 0755) == 0);
  CHECK(symlinkat("4", inner, "link") == 0 && mknod("node", S_IFIFO | 0600, 0) == 0);
  CHECK(bind(socket(AF_UNIX, SOCK_STREAM, 0), (const struct sockaddr*)&address, sizeof address) ==
        0);
}

static void calls_that_fail(void) {
  struct stat status;
  CHECK(rename("inner", "0") < 0 && rmdir("1") < 0 && unlink("inner") < 0 && mkdir("2", 0755) < 0);
  CHECK(rename("3", "inner") < 0 && open("4", O_CREAT | O_EXCL | O_TRUNC, 0644) < 0);
  CHECK(stat("0", &status) == 0 && status.st_nlink == 1 && unlink("0") == 0);
}

static void dates_and_modes(void) {
  const struct timeval dates[2] = {{5, 0}, {4000000000, 0}};
  CHECK(utime("0", NULL) == 0 && utimes("1", dates) == 0 &&
        futimes(open_number(2, O_RDONLY), dates) == 0);
  CHECK(fchmod(open_number(3, O_RDONLY), 0) == 0 && chmod("inner", 0500) == 0);
  CHECK(write(open_number(4, O_WRONLY), "x", 1) == 1 && utimes("4", dates) == 0);
  const int unreadable = open_number(5, O_WRONLY);
  CHECK(fchmod(unreadable, 0200) == 0 && write(unreadable, "x", 1) == 1);
}

static void system_calls(void) {
  CHECK(syscall(SYS_write, open_number(0, O_WRONLY), "x", 1) == 1);
  CHECK(syscall(SYS_pwritev, open_number(1, O_WRONLY), &piece, 1, 9, 0) == 5);
  CHECK(syscall(SYS_renameat2, AT_FDCWD, "2", AT_FDCWD, "3", 0) == 0);
  CHECK(syscall(SYS_openat, AT_FDCWD, "4", O_WRONLY | O_TRUNC) >= 0);
  CHECK(syscall(SYS_unlinkat, AT_FDCWD, "5", 0) == 0 &&
        syscall(SYS_mkdirat, AT_FDCWD, "made", 0755) == 0);
}

static void spawn_actions(void) {
  posix_spawn_file_actions_t actions;
  char* const arguments[] = {"echo", "spawned", NULL};
  pid_t child = 0;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, "0", O_WRONLY | O_TRUNC, 0);
#if __GLIBC_PREREQ(2, 29)
  posix_spawn_file_actions_addchdir_np(&actions, "inner");
#endif
  posix_spawn_file_actions_addopen(&actions, 1, "new", O_WRONLY | O_CREAT | O_EXCL, 0644);
  CHECK(posix_spawnp(&child, "echo", &actions, NULL, arguments, environ) == 0 &&
        wait(NULL) == child);
}

static void asynchronous(void) {
  struct aiocb request = {.aio_fildes = open_number(0, O_WRONLY), .aio_buf = "x", .aio_nbytes = 1};
  const struct aiocb* const list[] = {&request};
  CHECK(aio_write(&request) == 0 && aio_suspend(list, 1, NULL) == 0);
}

static void mapping_made_writable(void) {
  char* const memory = mmap(NULL, 4096, PROT_READ, MAP_SHARED, open_number(0, O_RDWR), 0);
  CHECK(mprotect(memory, 4096, PROT_WRITE) == 0);
  memory[0] = 'x';
}

/* The journal reads the old bytes through a descriptor of its own, and closing one drops locks. */
static void locks_survive(void) {
  struct flock lock = {.l_type = F_WRLCK};
  const int fd = open_number(0, O_WRONLY);
  CHECK(fcntl(fd, F_SETLK, &lock) == 0 && write(fd, "x", 1) == 1);
  CHECK(fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_WRLCK);
}

static void full_descriptor_table(void) {
  const int fd = open_number(0, O_WRONLY);
  const struct rlimit few = {32, 32};
  CHECK(setrlimit(RLIMIT_NOFILE, &few) == 0);
  while (dup(fd) >= 0) {
  }
  CHECK(write(fd, "x", 1) == 1 && unlink("./1") == 0 && mkdir("inner/made", 0755) == 0);
  for (int spare = fd; spare < 32; spare++) close(spare);
}

static void* scribble(void* seed) {
  for (unsigned i = 0, state = (unsigned)(size_t)seed; i < 300; i++) {
    const int fd = open_number(rand_r(&state) % kFiles, O_WRONLY);
    CHECK(pwrite(fd, &state, sizeof state, rand_r(&state) % (2 * kFileSize)) > 0 && close(fd) == 0);
  }
  return NULL;
}

static void racing_writers(void) {
  const pid_t child = fork();
  pthread_t threads[3];
  for (size_t i = 0; i < 3; i++)
    pthread_create(&threads[i], NULL, scribble, (char*)threads + i + child);
  for (size_t i = 0; i < 3; i++) pthread_join(threads[i], NULL);
  if (child == 0) _exit(0);
  CHECK(wait(NULL) == child);
}

#define SCENARIO(function) \
  { #function, function }
static const struct {
  const char* name;
  void (*run)(void);
} kScenarios[] = {SCENARIO(stdio),
                  SCENARIO(vectors),
                  SCENARIO(copies),
                  SCENARIO(sizes),
                  SCENARIO(reused_descriptors),
                  SCENARIO(unique_names),
                  SCENARIO(names),
                  SCENARIO(calls_that_fail),
                  SCENARIO(dates_and_modes),
                  SCENARIO(system_calls),
                  SCENARIO(spawn_actions),
                  SCENARIO(asynchronous),
                  SCENARIO(mapping_made_writable),
                  SCENARIO(locks_survive),
                  SCENARIO(full_descriptor_table),
                  SCENARIO(racing_writers)};

static void make_files(void) {
  static char text[kFileSize];
  for (int number = 0; number < kFiles; number++) {
    for (int i = 0; i < kFileSize; i++) text[i] = (char)('a' + (i * 7 + number) % 23);
    const int fd = open_number(number, O_WRONLY | O_CREAT | O_EXCL);
    CHECK(write(fd, text, kFileSize) == kFileSize && close(fd) == 0);
  }
  CHECK(mkdir("inner", 0755) == 0);
}

int main(int argc, char** argv) {
  for (size_t i = 0; i < sizeof kScenarios / sizeof *kScenarios; i++) {
    if (argc < 2) puts(kScenarios[i].name);
    if (argc < 2 || strcmp(argv[1], kScenarios[i].name) != 0) continue;
    make_files();
    CHECK(system("gate 1") == 0);
    kScenarios[i].run();
    CHECK(system("gate 2") == 0);
  }
}
