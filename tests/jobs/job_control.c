/* Stopped children, and sessions that a process does not share with its parent. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "scenario.h"

static struct {
  _Atomic long steps;
  _Atomic int continuations, placed, confirmed;
} * shared;

static void share_memory(void) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(shared != MAP_FAILED);
}

static volatile sig_atomic_t child_signals;
static void count_child_signal(int signal) { child_signals += signal == SIGCHLD; }
static void count_continuation(int signal) { shared->continuations += signal == SIGCONT; }

static void* count_steps(void* unused) {
  while (shared->continuations == 0) shared->steps++;
  return unused;
}

/* Returns once the child has stopped. `options` may leave that stop for a later wait(). */
static pid_t start_stopped_child(int options) {
  share_memory();
  signal(SIGCHLD, count_child_signal);
  const pid_t child = fork();
  if (child == 0) {
    pthread_t thread;
    signal(SIGCONT, count_continuation);
    EXPECT(pthread_create(&thread, NULL, count_steps, NULL) == 0);
    while (shared->steps == 0) usleep(1000);
    EXPECT(raise(SIGSTOP) == 0 && pthread_join(thread, NULL) == 0);
    _exit(5);
  }
  siginfo_t change;
  EXPECT(waitid(P_PID, child, &change, WSTOPPED | options) == 0);
  while (child_signals == 0) usleep(1000);
  return child;
}

static void continue_to_the_end(pid_t child) {
  int status = 0;
  EXPECT(waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) == 0);
  EXPECT(shared->continuations == 0 && kill(child, SIGCONT) == 0);
  EXPECT(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 5);
  EXPECT(shared->continuations == 1);
}

static void stopped_child_takes_no_step(void) {
  const pid_t child = start_stopped_child(0);
  const long steps = shared->steps;
  await_checkpoints();
  EXPECT(shared->steps == steps && child_signals == 1);
  continue_to_the_end(child);
}

static void stop_is_still_to_be_reported(void) {
  const pid_t child = start_stopped_child(WNOWAIT);
  await_checkpoints();
  int status = 0;
  EXPECT(waitpid(child, &status, WNOHANG | WUNTRACED) == child && WIFSTOPPED(status));
  continue_to_the_end(child);
}

static void child_without_exit_signal(void) {
  const long child = syscall(SYS_clone, 0, 0, 0, 0, 0);
  if (child == 0) {
    while (!may_proceed()) usleep(1000);
    _exit(0);
  }
  await_checkpoints();
  EXPECT(waitpid(child, NULL, 0) < 0 && errno == ECHILD && waitpid(child, NULL, __WCLONE) == child);
}

static void keep_place(void) {
  const pid_t parent = getppid();
  const pid_t group = getpgid(0);
  const pid_t session = getsid(0);
  shared->placed++;
  while (!may_proceed()) usleep(2000);
  EXPECT(getppid() == parent && getpgid(0) == group && getsid(0) == session);
  shared->confirmed++;
  while (shared->confirmed != shared->placed) usleep(1000);
  _exit(0);
}

static void await_places(int count) {
  while (shared->placed < count) usleep(1000);
  await_checkpoints();
  for (int i = 0; shared->confirmed < count; i++) EXPECT(i < 20000 && usleep(1000) == 0);
}

/* Returns in a grandchild, once the child has exited, and also in the caller. */
static bool fork_orphan(bool in_new_session) {
  const pid_t between = fork();
  if (between != 0) {
    EXPECT(waitpid(between, NULL, 0) == between);
    return false;
  }
  const pid_t parent = getpid();
  if (in_new_session) setsid();
  if (fork() != 0) _exit(0);
  while (getppid() == parent) usleep(1000);
  return true;
}

static void parent_has_left_the_session(void) {
  share_memory();
  if (fork() == 0) {
    setsid();
    if (fork() != 0) keep_place();
    if (fork() != 0) setsid();
    keep_place();
  }
  await_places(3);
}

static void subreapers_adopt_from_other_sessions(void) {
  share_memory();
  EXPECT(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  if (fork_orphan(true)) keep_place(); /* From a session whose leader has gone. */
  if (fork() == 0) {
    setsid();
    if (fork_orphan(false)) keep_place(); /* It passes this process by. */
    while (shared->placed < 2) usleep(1000);
    EXPECT(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    fork_orphan(true);
    keep_place();
  }
  await_places(4);
  int is_subreaper = 0;
  EXPECT(prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper) == 0 && is_subreaper);
}

RUN_SCENARIOS(SCENARIO(stopped_child_takes_no_step), SCENARIO(stop_is_still_to_be_reported),
              SCENARIO(child_without_exit_signal), SCENARIO(parent_has_left_the_session),
              SCENARIO(subreapers_adopt_from_other_sessions))
