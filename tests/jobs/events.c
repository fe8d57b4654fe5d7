/* Descriptors that event loops wait on. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>

#include "newer_constants.h"
#include "peers.h"

static uint64_t take_count(int fd) {
  uint64_t count = 0;
  return read(fd, &count, sizeof count) == sizeof count ? count : 0;
}

static void eventfds(void) {
  const uint64_t counts[] = {0, 1, 3, 0x123456789a};
  int plain[4], semaphore[4];
  for (int i = 0; i < 4; i++) {
    plain[i] = eventfd(0, EFD_NONBLOCK);
    semaphore[i] = eventfd(0, EFD_NONBLOCK | EFD_SEMAPHORE);
    EXPECT(eventfd_write(plain[i], counts[i]) == 0 && eventfd_write(semaphore[i], counts[i]) == 0);
  }
  await_checkpoints();
  for (int i = 0; i < 4; i++) {
    EXPECT(eventfd_write(plain[i], 2) == 0 && take_count(plain[i]) == counts[i] + 2);
  }
  for (int i = 0; i < 3; i++) {
    EXPECT(eventfd_write(semaphore[i], 2) == 0);
    for (uint64_t left = counts[i] + 2; left > 0; left--) EXPECT(take_count(semaphore[i]) == 1);
    EXPECT(take_count(semaphore[i]) == 0);
  }
}

static int new_timer(clockid_t clock, int flags, struct itimerspec setting) {
  const int fd = timerfd_create(clock, TFD_NONBLOCK);
  EXPECT(timerfd_settime(fd, flags, &setting, NULL) == 0);
  return fd;
}

static time_t seconds_left(int timer) {
  struct itimerspec left;
  EXPECT(timerfd_gettime(timer, &left) == 0);
  return left.it_value.tv_sec;
}

static void timerfds(void) {
  const time_t now = time(NULL);
  const int idle = timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK);
  const int fired = new_timer(CLOCK_MONOTONIC, 0, (struct itimerspec){{0, 0}, {0, 1}});
  const int fired_periodic = new_timer(CLOCK_MONOTONIC, 0, (struct itimerspec){{5, 0}, {0, 1}});
  const int far = new_timer(CLOCK_MONOTONIC, 0, (struct itimerspec){{7, 0}, {5000, 0}});
  const int overdue =
      new_timer(CLOCK_REALTIME, TFD_TIMER_ABSTIME, (struct itimerspec){{1000, 0}, {now - 2500, 0}});
  const int never =
      new_timer(CLOCK_MONOTONIC, TFD_TIMER_ABSTIME, (struct itimerspec){{0, 0}, {INT64_MAX, 0}});
  EXPECT(becomes_readable(fired) && becomes_readable(fired_periodic) && becomes_readable(overdue));
  await_checkpoints();
  EXPECT(take_count(idle) == 0 && seconds_left(idle) == 0);
  EXPECT(becomes_readable(fired) && take_count(fired) == 1 && take_count(fired) == 0);
  EXPECT(is_readable(fired_periodic) && take_count(fired_periodic) >= 1);
  EXPECT(take_count(far) == 0 && seconds_left(far) > 4800 && seconds_left(far) < 5000);
  EXPECT(becomes_readable(overdue) && take_count(overdue) == 3);
  EXPECT(labs(time(NULL) + seconds_left(overdue) - (now + 500)) <= 2);
  EXPECT(take_count(never) == 0 && seconds_left(never) > 1000000);
}

static void watch(int set, int fd, uint32_t events, uint64_t data) {
  EXPECT(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.u64 = data}}) == 0);
}

/* The data of the only event, or 0. */
static uint64_t next_event(int set) {
  struct epoll_event events[2];
  const int count = epoll_wait(set, events, 2, 0);
  EXPECT(count <= 1);
  return count == 1 ? events[0].data.u64 : 0;
}

static void signalfd_in_epoll(void) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGHUP);
  sigaddset(&signals, SIGRTMIN + 3);
  sigprocmask(SIG_BLOCK, &signals, NULL);
  const int set = epoll_create1(0), fd = signalfd(-1, &signals, SFD_NONBLOCK);
  watch(set, fd, EPOLLIN, 9);
  kill(getpid(), SIGHUP);
  await_checkpoints();
  struct signalfd_siginfo info;
  EXPECT(next_event(set) == 9 && read(fd, &info, sizeof info) > 0 && info.ssi_signo == SIGHUP);
  EXPECT(next_event(set) == 0 && kill(getpid(), SIGRTMIN + 3) == 0 && next_event(set) == 9);
}

static void epoll_modes(void) {
  const int outer = epoll_create1(0), inner = epoll_create1(0);
  const int level = eventfd(0, 0), edge = eventfd(0, 0), once = eventfd(0, 0);
  int spent[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, spent) == 0);
  watch(outer, inner, EPOLLIN, 1);
  watch(inner, level, EPOLLIN, UINT64_MAX);
  watch(outer, edge, EPOLLIN | EPOLLET, 3);
  watch(outer, once, EPOLLIN | EPOLLONESHOT, 4);
  watch(outer, spent[0], EPOLLOUT | EPOLLONESHOT, 5);
  EXPECT(next_event(outer) == 5);
  await_checkpoints();
  close(spent[1]);
  EXPECT(next_event(outer) == 0);
  EXPECT(eventfd_write(edge, 1) == 0 && next_event(outer) == 3 && next_event(outer) == 0);
  EXPECT(eventfd_write(once, 1) == 0 && next_event(outer) == 4 && next_event(outer) == 0);
  struct epoll_event again = {EPOLLIN | EPOLLONESHOT, {.u64 = 6}};
  EXPECT(epoll_ctl(outer, EPOLL_CTL_MOD, spent[0], &again) == 0 && next_event(outer) == 6);
  EXPECT(eventfd_write(level, 1) == 0 && next_event(outer) == 1 && next_event(inner) == UINT64_MAX);
}

static void epoll_with_reused_numbers(void) {
  const int set = epoll_create1(0), number = eventfd(0, 0);
  watch(set, number, EPOLLIN, 1);
  const int first = dup(number), second = eventfd(0, 0);
  EXPECT(dup3(second, number, O_CLOEXEC) == number);
  watch(set, number, EPOLLIN, 2);
  const int closed = eventfd(0, 0), third = dup(closed);
  watch(set, closed, EPOLLIN, 3);
  close(closed);
  await_checkpoints();
  EXPECT(fcntl(closed, F_GETFD) == -1 && fcntl(number, F_GETFD) == FD_CLOEXEC);
  const int targets[] = {first, second, third};
  for (uint64_t i = 0; i < 3; i++) {
    EXPECT(eventfd_write(targets[i], 1) == 0 && next_event(set) == i + 1 && take_count(targets[i]));
  }
  EXPECT(epoll_ctl(set, EPOLL_CTL_DEL, number, NULL) == 0);
  EXPECT(eventfd_write(second, 1) == 0 && next_event(set) == 0);
}

static void tree_shares_an_epoll_set(void) {
  const int set = epoll_create1(0), ours = eventfd(0, 0), done = eventfd(0, 0);
  watch(set, ours, EPOLLIN, 1);
  const pid_t child = fork();
  if (child == 0) {
    const int theirs = eventfd(0, 0);
    watch(set, theirs, EPOLLIN, 2);
    await_checkpoints();
    EXPECT(eventfd_write(theirs, 1) == 0 && take_count(done) == 1);
    _exit(0);
  }
  EXPECT(poll(&(struct pollfd){set, POLLIN, 0}, 1, -1) == 1 && next_event(set) == 2);
  EXPECT(eventfd_write(done, 1) == 0);
  expect_success(child);
  EXPECT(eventfd_write(ours, 1) == 0 && next_event(set) == 1);
}

static void touch(const char* path) { EXPECT(close(creat(path, 0600)) == 0); }

struct Notice {
  int wd;
  uint32_t mask;
};

static struct Notice next_notice(int fd) {
  union {
    struct inotify_event event;
    char bytes[300];
  } buffer;
  EXPECT(read(fd, &buffer, sizeof buffer) == (ssize_t)(sizeof buffer.event + buffer.event.len));
  return (struct Notice){buffer.event.wd, buffer.event.mask};
}

static void inotify_watches(void) {
  EXPECT(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0);
  touch("a/file");
  const int fd = inotify_init1(IN_NONBLOCK), dropped = inotify_add_watch(fd, "a", IN_CREATE);
  const int directory = inotify_add_watch(fd, "a/b", IN_CREATE);
  EXPECT(inotify_rm_watch(fd, dropped) == 0 && next_notice(fd).mask == IN_IGNORED);
  const int file = inotify_add_watch(fd, "a/file", IN_ATTRIB);
  const int far_away = inotify_add_watch(fd, "/usr/bin/env", IN_DELETE_SELF);
  EXPECT(rename("a", "renamed") == 0);
  await_checkpoints();
  EXPECT(!is_readable(fd));
  touch("renamed/b/new");
  EXPECT(next_notice(fd).wd == directory);
  EXPECT(chmod("renamed/file", 0400) == 0 && next_notice(fd).wd == file);
  EXPECT(inotify_add_watch(fd, "/usr/bin/env", IN_DELETE_SELF) == far_away);
  EXPECT(inotify_add_watch(fd, ".", IN_DELETE) > far_away);
}

static void inotify_with_unread_events(void) {
  EXPECT(mkdir("a", 0700) == 0);
  const int fd = inotify_init1(IN_NONBLOCK), directory = inotify_add_watch(fd, "a", IN_CREATE);
  touch("a/early");
  await_checkpoints();
  EXPECT(next_notice(fd).mask == IN_Q_OVERFLOW);
  touch("a/late");
  EXPECT(next_notice(fd).wd == directory);
}

static void special_inotify_misses_a_write(void) {
  EXPECT(mkdir("a", 0700) == 0);
  touch("a/file");
  const int fd = inotify_init1(IN_NONBLOCK);
  EXPECT(inotify_add_watch(fd, "a", IN_MODIFY) > 0);
  await_checkpoints();
  EXPECT(next_notice(fd).mask == IN_Q_OVERFLOW);
}

static void tree_pidfds(void) {
  const pid_t gone = fork();
  if (gone == 0) _exit(0);
  const int gone_fd = (int)syscall(SYS_pidfd_open, gone, 0);
  expect_success(gone);
  const pid_t child = fork();
  while (child == 0) pause();
  const int child_fd = (int)syscall(SYS_pidfd_open, child, 0);
  EXPECT(gone_fd >= 0 && child_fd >= 0);
  await_checkpoints();
  EXPECT(is_readable(gone_fd) && !is_readable(child_fd));
  EXPECT(syscall(SYS_pidfd_send_signal, child_fd, SIGKILL, NULL, 0) == 0);
  EXPECT(becomes_readable(child_fd) && waitpid(child, NULL, 0) == child);
}

/* The set ends at an inaccessible page, and the count is far beyond it. */
static void select_with_a_large_count(void) {
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGTERM);
  EXPECT(signalfd(-1, &mask, 0) >= 0);
  char* pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(mprotect(pages + 4096, 4096, PROT_NONE) == 0);
  fd_set* readable = (fd_set*)(pages + 4096) - 1;
  FD_SET(open("/dev/zero", O_RDONLY), readable);
  EXPECT(select(60000, readable, NULL, NULL, NULL) == 1);
  await_checkpoints();
}

RUN_SCENARIOS(SCENARIO(select_with_a_large_count), SCENARIO(eventfds), SCENARIO(timerfds),
              SCENARIO(signalfd_in_epoll), SCENARIO(epoll_modes),
              SCENARIO(epoll_with_reused_numbers), SCENARIO(tree_shares_an_epoll_set),
              SCENARIO(inotify_watches), SCENARIO(special_inotify_misses_a_write),
              SCENARIO(inotify_with_unread_events), SCENARIO(tree_pidfds))
