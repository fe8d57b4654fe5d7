/* Random changes to a process's descriptors and settings, which the audit checks. */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

#include "chance.h"

enum { FIRST_SLOT = 100, SLOTS = 8 };

static inline int open_something(void) {
  static const int modes[] = {O_RDWR, O_WRONLY, O_WRONLY | O_APPEND, O_RDWR | O_NONBLOCK};
  char name[32];
  snprintf(name, sizeof name, "file-%u", below(1U << 30));
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGRTMIN + 5 + (int)below(5));
  switch (below(10)) {
    case 0:
      return eventfd(below(100), EFD_NONBLOCK | (one_in(2) ? EFD_SEMAPHORE : 0));
    case 1:
      return signalfd(-1, &signals, 0);
    case 2:
      return timerfd_create(one_in(2) ? CLOCK_MONOTONIC : CLOCK_REALTIME, 0);
    case 3:
      return memfd_create(name, MFD_ALLOW_SEALING);
    case 4:
      return open(one_in(2) ? "." : "/dev/null", one_in(2) ? O_PATH : O_RDONLY);
    case 5:
      return dup(FIRST_SLOT + (int)below(SLOTS));
    default: {
      unlink(name); /* A run that was killed may have made it. */
      const int fd = open(name, ANY(modes) | O_CREAT | O_EXCL, one_in(2) ? 0600 : 0640);
      if (one_in(4)) unlink(name);
      return fd;
    }
  }
}

/* Many of these calls do not suit the kind of file in the slot, and just fail. */
static inline void change_descriptor(void) {
  const int slot = FIRST_SLOT + (int)below(SLOTS);
  const unsigned step = fcntl(slot, F_GETFD) < 0 ? 0 : below(8);
  char bytes[300];
  write_pattern(bytes, sizeof bytes, below(1000));
  const struct flock range = {F_WRLCK, SEEK_SET, below(100), below(100)};
  if (step == 0) {
    const int fd = open_something();
    dup3(fd, slot, one_in(2) ? O_CLOEXEC : 0);
    close(fd);
  }
  if (step <= 3 && write(slot, bytes, 9 + below(sizeof bytes - 9)) < 0) return;
  if (step == 4) lseek(slot, below(5000), SEEK_SET);
  /* Locks on the host's /dev/null or on its one anonymous inode would meet other programs'. */
  struct stat status;
  const bool may_lock = fstat(slot, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
  if (step == 5 && may_lock) fcntl(slot, one_in(2) ? F_SETLK : F_OFD_SETLK, &range);
  if (step == 6 && may_lock) flock(slot, LOCK_EX | LOCK_NB);
  if (step == 7) close(slot);
}

static inline void ignore_signal(int number) { (void)number; }

/* The signals from SIGRTMIN + 5 on are blocked in every thread. */
static inline void change_settings(void) {
  static const int signals[] = {SIGHUP, SIGALRM, SIGPIPE, SIGWINCH, SIGURG};
  const unsigned step = below(6);
  if (step == 0) umask(below(8) << 3 | below(8));
  if (step == 1) signal(ANY(signals), one_in(2) ? SIG_IGN : ignore_signal);
  if (step == 2) kill(getpid(), SIGRTMIN + 5 + (int)below(5));
  if (step == 3) raise(SIGRTMIN + 5 + (int)below(5));
  struct rlimit limit;
  EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = 200 + below(800);
  if (step == 4) setrlimit(RLIMIT_NOFILE, &limit);
}
