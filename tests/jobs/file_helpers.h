/* Short forms for scenarios about files. */
#pragma once

#include <fcntl.h>
#include <sys/wait.h>

#include "tests/jobs/scenario.h"

static inline bool writes(int fd, const char* text) {
  return write(fd, text, strlen(text)) == (ssize_t)strlen(text);
}

static inline bool reads(int fd, const char* text) {
  char found[256] = {0};
  return read(fd, found, strlen(text)) >= 0 && strcmp(found, text) == 0;
}

static inline bool is_at_end(int fd) {
  char byte;
  return read(fd, &byte, 1) == 0;
}

static inline int make_file(const char* name, const char* text, int flags) {
  const int writer = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);
  EXPECT(writes(writer, text) && close(writer) == 0);
  return open(name, flags);
}

static inline bool file_holds(const char* name, const char* text) {
  const int fd = open(name, O_RDONLY);
  return reads(fd, text) && is_at_end(fd) && close(fd) == 0;
}

static inline struct stat status_of(int fd) {
  struct stat status;
  EXPECT(fstat(fd, &status) == 0);
  return status;
}

static inline off_t size_of(int fd) { return status_of(fd).st_size; }
static inline mode_t mode_of(int fd) { return status_of(fd).st_mode & ALLPERMS; }

static inline pid_t start_child(void (*work)(void)) {
  const pid_t child = fork();
  EXPECT(child >= 0);
  if (child > 0) return child;
  work();
  _exit(0);
}

static inline void expect_success(pid_t child) {
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}
