/* Takes its arguments as steps, so that a test can say what a job does with its files:
 *
 *   3>name 3>>name 3<name 3<>name   open, as in a shell; <> goes to the end
 *   3=1  3=-                        duplicate, close
 *   3+text                          write a line
 *   3:4                             copy up to 4 bytes to descriptor 1
 *   3m  3l  3L                      map and close, flock, take a lease
 *   wait                            wait for the checkpoints
 */
#include <sys/file.h>
#include <sys/mman.h>

#include "tests/jobs/file_helpers.h"

static void open_at(int fd, const char* name, int flags) {
  const int opened = open(name, flags, 0644);
  EXPECT(opened == fd || (dup2(opened, fd) == fd && close(opened) == 0));
  if (flags == O_RDWR) EXPECT(lseek(fd, 0, SEEK_END) >= 0);
}

static void copy_out(int fd, long count) {
  for (char byte; count > 0 && read(fd, &byte, 1) == 1; count--) EXPECT(write(1, &byte, 1) == 1);
}

static void take_step(int fd, const char* step) {
  if (strncmp(step, ">>", 2) == 0) {
    open_at(fd, step + 2, O_WRONLY | O_CREAT | O_APPEND);
  } else if (strncmp(step, "<>", 2) == 0) {
    open_at(fd, step + 2, O_RDWR);
  } else if (step[0] == '>' || step[0] == '<') {
    open_at(fd, step + 1, step[0] == '<' ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC);
  } else if (step[0] == '=') {
    EXPECT(step[1] == '-' ? close(fd) == 0 : dup2((int)strtol(step + 1, NULL, 10), fd) == fd);
  } else if (step[0] == '+') {
    EXPECT(dprintf(fd, "%s\n", step + 1) > 0);
  } else if (step[0] == ':') {
    copy_out(fd, strtol(step + 1, NULL, 10));
  } else if (step[0] == 'm') {
    const int access = (fcntl(fd, F_GETFL) & O_RDWR) != 0 ? PROT_READ | PROT_WRITE : PROT_READ;
    EXPECT(mmap(NULL, 1, access, MAP_SHARED, fd, 0) != MAP_FAILED && close(fd) == 0);
  } else {
    EXPECT(step[0] == 'l' ? flock(fd, LOCK_EX) == 0 : fcntl(fd, F_SETLEASE, F_RDLCK) == 0);
  }
}

int main(int argc, char** argv) {
  strcpy(scenario_home, "."); /* The marks move with the job's directory. */
  EXPECT(make_mark("started"));
  for (int i = 1; i < argc; i++) {
    char* step = argv[i];
    if (strcmp(step, "wait") == 0) {
      await_checkpoints();
    } else {
      const int fd = (int)strtol(argv[i], &step, 10);
      take_step(fd, step);
    }
  }
  EXPECT(make_mark("passed"));
}
