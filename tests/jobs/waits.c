/* libc's waits under a storm of checkpoints. Each scenario runs every wait at once, on a thread of
 * its own, again and again until the test has finished. */
#include <aio.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>

#include "scenario.h"

int __poll_chk(struct pollfd*, nfds_t, int, size_t);
int __ppoll_chk(struct pollfd*, nfds_t, const struct timespec*, const sigset_t*, size_t);

enum { FOR_EVER = 3600 * 1000 };

static int silent_pipe[2], silent_socket[2], epoll;
static sem_t never_posted;
static sigset_t nothing, unsent;

static int64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static struct timespec span(int64_t ms) {
  return (struct timespec){ms / 1000, ms % 1000 * 1000000};
}

#define SPAN(ms) (&(struct timespec[]){span(ms)}[0])
#define AFTER(clock, ms) SPAN(now(clock) + (ms) + 1)
#define SILENT (&(struct pollfd){silent_pipe[0], POLLIN, 0})
#define EVENT (&(struct epoll_event){0})

/* Each wait returns 0 when its time is up, and otherwise the error. */
static int error_of(long result, int timed_out) {
  return result == 0 || errno == timed_out ? 0 : errno;
}

#define WAIT(name, call, timed_out)   \
  static int in_##name(int ms) {      \
    (void)ms;                         \
    return error_of(call, timed_out); \
  }

WAIT(sleep, (errno = EINTR, sleep((ms + 999) / 1000)), 0)
WAIT(usleep, usleep(ms * 1000U), 0)
WAIT(nanosleep, nanosleep(SPAN(ms), NULL), 0)
WAIT(clock_nanosleep, errno = clock_nanosleep(CLOCK_MONOTONIC, 0, SPAN(ms), NULL), 0)
WAIT(deadline,
     errno = clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, AFTER(CLOCK_MONOTONIC, ms), NULL), 0)
WAIT(thrd_sleep, (errno = EINTR, thrd_sleep(SPAN(ms), NULL)), 0)
WAIT(poll, poll(SILENT, 1, ms), 0)
WAIT(poll_chk, __poll_chk(SILENT, 1, ms, sizeof(struct pollfd)), 0)
WAIT(ppoll, ppoll(SILENT, 1, SPAN(ms), &nothing), 0)
WAIT(ppoll_chk, __ppoll_chk(SILENT, 1, SPAN(ms), NULL, sizeof(struct pollfd)), 0)
WAIT(select, select(0, NULL, NULL, NULL, &(struct timeval){ms / 1000, ms % 1000 * 1000L}), 0)
WAIT(pselect, pselect(0, NULL, NULL, NULL, SPAN(ms), &nothing), 0)
WAIT(epoll_wait, epoll_wait(epoll, EVENT, 1, ms), 0)
WAIT(epoll_pwait, epoll_pwait(epoll, EVENT, 1, ms, &nothing), 0)
WAIT(sigtimedwait, sigtimedwait(&unsent, NULL, SPAN(ms)), EAGAIN)
WAIT(sem_timedwait, sem_timedwait(&never_posted, AFTER(CLOCK_REALTIME, ms)), ETIMEDOUT)
#if __GLIBC_PREREQ(2, 35)
WAIT(epoll_pwait2, epoll_pwait2(epoll, EVENT, 1, SPAN(ms), NULL), 0)
WAIT(sem_clockwait, sem_clockwait(&never_posted, CLOCK_MONOTONIC, AFTER(CLOCK_MONOTONIC, ms)),
     ETIMEDOUT)
#endif
WAIT(pause, pause(), 0)
WAIT(sigsuspend, sigsuspend(&nothing), 0)
WAIT(sigwaitinfo, sigwaitinfo(&unsent, NULL), 0)

static int in_recv(int ms) {
  /* The kernel counts this timeout in ticks, and may be one early. */
  const struct timeval limit = {(ms + 10) / 1000, (ms + 10) % 1000 * 1000L};
  EXPECT(setsockopt(silent_socket[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
  return error_of(recv(silent_socket[0], &(char){0}, 1, 0), EAGAIN);
}

static int in_aio_suspend(int ms) {
  static char letter;
  static struct aiocb request = {.aio_buf = &letter, .aio_nbytes = 1};
  if (request.aio_fildes == 0) {
    request.aio_fildes = silent_pipe[0];
    EXPECT(aio_read(&request) == 0);
  }
  return error_of(aio_suspend(&(const struct aiocb*){&request}, 1, SPAN(ms)), EAGAIN);
}

struct Waiter {
  const char* name;
  int (*wait)(int ms);
  bool timed;
  pthread_t thread;
  atomic_int rounds;
};

#define TIMED(name) \
  { #name, in_##name, true }
#define UNTIMED(name) \
  { #name, in_##name, false }

static struct Waiter waiters[] = {
    TIMED(sleep),        TIMED(usleep),        TIMED(nanosleep),    TIMED(clock_nanosleep),
    TIMED(deadline),     TIMED(thrd_sleep),    TIMED(poll),         TIMED(poll_chk),
    TIMED(ppoll),        TIMED(ppoll_chk),     TIMED(select),       TIMED(pselect),
    TIMED(epoll_wait),   TIMED(epoll_pwait),   TIMED(sigtimedwait), TIMED(sem_timedwait),
#if __GLIBC_PREREQ(2, 35)
    TIMED(epoll_pwait2), TIMED(sem_clockwait),
#endif
    TIMED(recv),         TIMED(aio_suspend),   UNTIMED(pause),      UNTIMED(sigsuspend),
    UNTIMED(sigwaitinfo)};

#define EACH_WAITER                                                                          \
  for (struct Waiter* waiter = waiters; waiter < waiters + sizeof waiters / sizeof *waiters; \
       waiter++)

static void expect_of(const struct Waiter* waiter, bool holds, const char* what) {
  if (!holds) scenario_failed(waiter->name, waiter->rounds, what);
}

static void start_waiters(void* (*body)(void*)) {
  EXPECT(pipe(silent_pipe) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, silent_socket) == 0);
  EXPECT((epoll = epoll_create1(0)) >= 0 && sem_init(&never_posted, 0, 0) == 0);
  sigaddset(&unsent, SIGURG);
  EACH_WAITER EXPECT(pthread_create(&waiter->thread, NULL, body, waiter) == 0);
}

static void* time_out_again_and_again(void* argument) {
  struct Waiter* waiter = argument;
  for (;; waiter->rounds++) {
    const int64_t start = now(CLOCK_REALTIME);
    errno = waiter->wait(400);
    expect_of(waiter, errno == 0 && waiter->timed, "no interruption");
    expect_of(waiter, now(CLOCK_REALTIME) - start >= 400, "the whole timeout");
  }
  return NULL;
}

/* The checkpoints go on until "done", so a timeout that each of them began anew would never end. */
static void time_out_on_time(void) {
  start_waiters(time_out_again_and_again);
  declare_ready();
  while (!has_mark("storming")) usleep(1000);
  EACH_WAITER waiter->rounds = 0;
  EACH_WAITER while (waiter->timed && waiter->rounds < 2) usleep(1000);
  EXPECT(make_mark("done"));
  while (!may_proceed()) usleep(1000);
}

/* The test sets the monotonic clock back by days, or forward. */
static void* time_out_once(void* argument) {
  struct Waiter* waiter = argument;
  const int64_t start = now(CLOCK_REALTIME);
  const bool has_deadline = strstr("deadline sem_clockwait", waiter->name) != NULL;
  expect_of(waiter, !waiter->timed || waiter->wait(2000) == 0, "no interruption");
  expect_of(waiter, !waiter->timed || has_deadline || now(CLOCK_REALTIME) - start >= 2000,
            "the whole timeout");
  return NULL;
}

static void outlast_a_jump_of_the_clock(void) {
  pthread_condattr_t monotonic;
  pthread_cond_t never_signalled;
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&never_signalled, &monotonic);
  start_waiters(time_out_once);
  const struct timespec deadline = span(now(CLOCK_MONOTONIC) + 2000);
  pthread_mutex_lock(&lock);
  declare_ready();
  EXPECT(pthread_cond_timedwait(&never_signalled, &lock, &deadline) == ETIMEDOUT);
  EACH_WAITER EXPECT(pthread_join(waiter->thread, NULL) == 0);
  while (!may_proceed()) usleep(1000);
}

static thread_local volatile sig_atomic_t handled;
static void note_signal(int signal) { handled = signal; }

static void* be_interrupted(void* argument) {
  struct Waiter* waiter = argument;
  pthread_setname_np(pthread_self(), waiter->name);
  errno = waiter->wait(FOR_EVER);
  expect_of(waiter, errno == EINTR && handled, "an interruption by the job's handler");
  return NULL;
}

/* Asleep, and with none of the signals blocked that ckpt's handler blocks. */
static bool is_waiting(const struct Waiter* waiter) {
  glob_t found;
  bool waiting = false;
  char title[32];
  snprintf(title, sizeof title, "Name:\t%s\n", waiter->name);
  EXPECT(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
  for (size_t i = 0; i < found.gl_pathc && !waiting; i++) {
    char status[4096] = {0};
    const int fd = open(found.gl_pathv[i], O_RDONLY);
    waiting = read(fd, status, sizeof status - 1) > 0 && strstr(status, title) &&
              strstr(status, "State:\tS") && strstr(status, "SigBlk:\t0000");
    close(fd);
  }
  globfree(&found);
  return waiting;
}

static void handle_signals_then(int signal) {
  sigaction(signal, &(struct sigaction){.sa_handler = note_signal}, NULL);
  start_waiters(be_interrupted);
  await_checkpoints();
  EACH_WAITER {
    while (!is_waiting(waiter)) usleep(1000);
    EXPECT(pthread_kill(waiter->thread, signal) == 0 && pthread_join(waiter->thread, NULL) == 0);
  }
}

static void interrupted_by_own_signal(void) { handle_signals_then(SIGHUP); }
static void interrupted_by_own_trigger(void) { handle_signals_then(SIGUSR2); }

static atomic_int woken;

static void* wait_for_ever(void* argument) {
  struct Waiter* waiter = argument;
  pthread_setname_np(pthread_self(), waiter->name);
  waiter->wait(FOR_EVER);
  woken++;
  return NULL;
}

/* A stop and a continue wake every thread with no handler to run, just as a signal does that
 * another thread takes first. */
static void woken_without_a_handler(void) {
  start_waiters(wait_for_ever);
  await_checkpoints();
  EACH_WAITER while (!is_waiting(waiter)) usleep(1000);
  if (fork() == 0) {
    char path[32], stat[256] = {0};
    snprintf(path, sizeof path, "/proc/%d/stat", getppid());
    const int fd = open(path, O_RDONLY);
    kill(getppid(), SIGSTOP);
    while (pread(fd, stat, sizeof stat - 1, 0) > 0 && !strstr(stat, ") T ")) usleep(1000);
    _exit(kill(getppid(), SIGCONT));
  }
  int status = 1;
  EXPECT(wait(&status) > 0 && status == 0);
  EACH_WAITER while (woken == 0 && !is_waiting(waiter)) usleep(1000);
  EXPECT(woken == 0);
}

static void* be_cancelled(void* argument) {
  struct Waiter* waiter = argument;
  waiter->wait(FOR_EVER);
  return NULL;
}

static void cancelled_while_waiting(void) {
  start_waiters(be_cancelled);
  await_checkpoints();
  EACH_WAITER {
    void* result = NULL;
    EXPECT(pthread_cancel(waiter->thread) == 0 && pthread_join(waiter->thread, &result) == 0);
    expect_of(waiter, result == PTHREAD_CANCELED, "cancellation");
  }
}

/* A wait that unblocks a signal must end when its handler has run, even if a checkpoint comes just
 * as that handler returns. */
static void no_wakeup_is_lost(void) {
  sigset_t hangup;
  sigemptyset(&hangup);
  sigaddset(&hangup, SIGHUP);
  sigprocmask(SIG_BLOCK, &hangup, NULL);
  sigaction(SIGHUP, &(struct sigaction){.sa_handler = note_signal}, NULL);
  EXPECT(pipe(silent_pipe) == 0 && (epoll = epoll_create1(0)) >= 0);
  int (*const waits[])(int) = {in_sigsuspend, in_ppoll, in_pselect, in_epoll_pwait};
  declare_ready();
  while (!may_proceed()) {
    for (int i = 0; i < 400; i++) {
      handled = 0;
      EXPECT(raise(SIGHUP) == 0 && waits[i % 4](FOR_EVER) == EINTR && handled);
    }
  }
}

static void* suspend_with_every_bit_set(void* unused) {
  sigset_t all;
  memset(&all, 0xff, sizeof all);
  EXPECT(sigsuspend(&all) != -1);
  return unused;
}

static void* take_with_every_bit_set(void* unused) {
  sigset_t all;
  memset(&all, 0xff, sizeof all);
  EXPECT(sigwaitinfo(&all, NULL) == 0);
  return unused;
}

static void masks_with_every_bit_set(void) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, suspend_with_every_bit_set, NULL) == 0);
  EXPECT(pthread_create(&thread, NULL, take_with_every_bit_set, NULL) == 0);
  await_checkpoints();
}

/* The test evicts this job with TERM. Only the one that the job sends itself is the job's. */
static void takes_triggers_with_sigwait(void) {
  sigset_t term;
  siginfo_t info;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  sigprocmask(SIG_BLOCK, &term, NULL);
  declare_ready();
  while (!may_proceed()) EXPECT(sigtimedwait(&term, &info, SPAN(50)) == -1 && errno == EAGAIN);
  int signal = 0;
  EXPECT(kill(getpid(), SIGTERM) == 0 && sigwait(&term, &signal) == 0 && signal == SIGTERM);
}

RUN_SCENARIOS(SCENARIO(time_out_on_time), SCENARIO(outlast_a_jump_of_the_clock),
              SCENARIO(interrupted_by_own_signal), SCENARIO(interrupted_by_own_trigger),
              SCENARIO(cancelled_while_waiting), SCENARIO(masks_with_every_bit_set),
              SCENARIO(woken_without_a_handler), SCENARIO(no_wakeup_is_lost),
              SCENARIO(takes_triggers_with_sigwait))
