/* Jobs that take TERM without a handler, or get it from the kernel. A TERM from outside must stay
 * hidden from them, and their own must arrive. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "scenario.h"

static int term_descriptor(int flags) {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  EXPECT(sigprocmask(SIG_BLOCK, &term, NULL) == 0);
  return signalfd(-1, &term, flags);
}

/* Has a child send the job's own TERM once the test has finished. */
static pid_t send_term_at_the_end(void) {
  const pid_t child = fork();
  if (child != 0) return child;
  await_checkpoints();
  _exit(kill(getppid(), SIGTERM));
}

static void read_own_term(int fd, pid_t sender) {
  struct signalfd_siginfo info;
  EXPECT(read(fd, &info, sizeof info) == sizeof info && may_proceed());
  EXPECT(info.ssi_signo == SIGTERM && info.ssi_pid == (uint32_t)sender);
}

static void signalfd_blocking_read(void) {
  const int fd = term_descriptor(0);
  read_own_term(fd, send_term_at_the_end());
}

static void signalfd_other_reads(void) {
  struct signalfd_siginfo info[2];
  const struct iovec pieces[] = {{info, sizeof *info}, {info + 1, sizeof *info}};
  const int fd = dup(term_descriptor(SFD_NONBLOCK));
  for (declare_ready(); !may_proceed(); usleep(10)) {
    EXPECT(readv(fd, pieces, 2) == -1 && errno == EAGAIN);
    EXPECT(syscall(SYS_read, fd, info, sizeof info) == -1 && errno == EAGAIN);
  }
}

static void signalfd_poll(void) {
  struct pollfd readable = {term_descriptor(0), POLLIN, 0};
  const pid_t sender = send_term_at_the_end();
  EXPECT(poll(&readable, 1, -1) == 1 && may_proceed());
  read_own_term(readable.fd, sender);
}

static void signalfd_select(void) {
  fd_set readable;
  const int fd = term_descriptor(0);
  const pid_t sender = send_term_at_the_end();
  FD_ZERO(&readable);
  FD_SET(fd, &readable);
  EXPECT(select(fd + 1, &readable, NULL, NULL, NULL) == 1 && may_proceed());
  read_own_term(fd, sender);
}

static void signalfd_one_shot_epoll(void) {
  struct epoll_event event = {EPOLLIN | EPOLLONESHOT, {.u64 = 7}};
  const int fd = term_descriptor(0);
  const int set = epoll_create1(0);
  EXPECT(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0);
  const pid_t sender = send_term_at_the_end();
  EXPECT(epoll_wait(set, &event, 1, -1) == 1 && event.data.u64 == 7 && may_proceed());
  read_own_term(fd, sender);
}

static void looks_at_pending_signals(void) {
  sigset_t pending;
  close(term_descriptor(0));
  for (declare_ready(); !may_proceed(); usleep(1000)) {
    EXPECT(sigpending(&pending) == 0 && !sigismember(&pending, SIGTERM));
  }
}

static void only_blocks_term(void) {
  close(term_descriptor(0));
  await_checkpoints();
}

static int status_of(pid_t child) {
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child);
  return status;
}

/* Each parent has been reaped by the time that its child looks at the signal. */
static void parents_die(void) {
  const int signals[] = {SIGTERM, SIGUSR1, SIGUSR2};
  int ready[2], parent_gone[2], release[2];
  pid_t parents[3], workers[3];
  char byte = 0;
  EXPECT(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  EXPECT(pipe(ready) == 0 && pipe(parent_gone) == 0 && pipe(release) == 0);
  for (int i = 0; i < 3; i++) {
    parents[i] = fork();
    if (parents[i] == 0 && fork() == 0) {
      sigset_t held;
      const pid_t self = getpid();
      sigemptyset(&held);
      sigaddset(&held, signals[i]);
      EXPECT(sigprocmask(SIG_BLOCK, &held, NULL) == 0 && prctl(PR_SET_PDEATHSIG, signals[i]) == 0);
      EXPECT(write(ready[1], &self, sizeof self) > 0 && read(parent_gone[0], &byte, 1) == 1);
      _exit(sigprocmask(SIG_UNBLOCK, &held, NULL));
    }
    if (parents[i] == 0) _exit(read(release[0], &byte, 1) != 1);
    EXPECT(read(ready[0], &workers[i], sizeof *workers) > 0);
  }
  await_checkpoints();
  EXPECT(write(release[1], "abc", 3) == 3);
  for (int i = 0; i < 3; i++) EXPECT(status_of(parents[i]) == 0);
  EXPECT(write(parent_gone[1], "abc", 3) == 3);
  for (int i = 0; i < 3; i++) EXPECT(status_of(workers[i]) == signals[i]);
}

static void blocks_the_control_signal(void) {
  const uint64_t control = (uint64_t)1 << (33 - 1);
  uint64_t pending = 0;
  EXPECT(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &control, NULL, sizeof control) == 0);
  await_checkpoints();
  EXPECT(syscall(SYS_rt_sigpending, &pending, sizeof pending) == 0 && pending == 0);
}

RUN_SCENARIOS(SCENARIO(signalfd_blocking_read), SCENARIO(signalfd_other_reads),
              SCENARIO(signalfd_poll), SCENARIO(signalfd_select), SCENARIO(signalfd_one_shot_epoll),
              SCENARIO(looks_at_pending_signals), SCENARIO(only_blocks_term), SCENARIO(parents_die),
              SCENARIO(blocks_the_control_signal))
