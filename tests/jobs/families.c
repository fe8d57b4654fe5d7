/* Trees whose shape is hard to fork again. Each process checks its own place in it. */
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "scenario.h"

/* Orphans cannot be waited for, so all report here. */
static struct { _Atomic int placed, confirmed; } * tally;

static void share_tally(void) {
  tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(tally != MAP_FAILED);
}

/* An id from outside the job may change. */
static pid_t outer_group, outer_session;
static pid_t leader;

__attribute__((noreturn)) static void keep_place(bool has_parent) {
  const pid_t self = getpid();
  const pid_t parent = getppid();
  const pid_t group = getpgid(0);
  const pid_t session = getsid(0);
  tally->placed++;
  while (!may_proceed()) usleep(2000);
  EXPECT(getpid() == self && (!has_parent || getppid() == parent));
  EXPECT(getpgid(0) == (group == outer_group ? getpgid(leader) : group));
  EXPECT(session == outer_session ? getsid(0) != parent || !has_parent : getsid(0) == session);
  tally->confirmed++;
  while (tally->confirmed != tally->placed) usleep(1000);
  _exit(0);
}

static void await_tally(int count) {
  while (tally->placed < count) usleep(1000);
  await_checkpoints();
  for (int i = 0; tally->confirmed < count; i++) {
    EXPECT(i < 20000);
    usleep(1000);
  }
}

static void leave_orphan(void) {
  const pid_t between = fork();
  if (between == 0) {
    const pid_t parent = getpid();
    if (fork() != 0) _exit(0);
    while (getppid() == parent) usleep(1000);
    keep_place(false);
  }
  EXPECT(waitpid(between, NULL, 0) == between);
}

static void sessions_and_orphans(void) {
  share_tally();
  leader = getpid();
  outer_group = getpgid(0);
  outer_session = getsid(0);
  leave_orphan();
  if (fork() == 0) { /* A session with a child from before it, one from after, and an orphan. */
    if (fork() == 0) keep_place(true);
    setsid();
    if (fork() == 0) keep_place(true);
    leave_orphan();
    keep_place(true);
  }
  const pid_t daemon = fork();
  if (daemon == 0) { /* A session whose leader has gone. */
    setsid();
    leave_orphan();
    _exit(0);
  }
  EXPECT(waitpid(daemon, NULL, 0) == daemon);
  await_tally(6);
}

static void group_without_leader(void) {
  share_tally();
  outer_session = getsid(0);
  const pid_t founder = fork();
  if (founder == 0) {
    pause();
    _exit(0);
  }
  EXPECT(setpgid(founder, founder) == 0);
  for (int i = 0; i < 3; i++) {
    if (fork() != 0) continue;
    EXPECT(setpgid(0, founder) == 0);
    keep_place(true);
  }
  while (tally->placed < 3) usleep(1000);
  EXPECT(kill(founder, SIGKILL) == 0 && waitpid(founder, NULL, 0) == founder);
  await_tally(3);
}

static volatile sig_atomic_t child_signals;
static void count_signal(int signal) { child_signals += signal == SIGCHLD; }

static void zombies(void) {
  pid_t children[2];
  siginfo_t end;
  for (int i = 0; i < 2; i++) {
    children[i] = fork();
    if (children[i] == 0) _exit(i == 0 ? 42 : raise(SIGINT));
    EXPECT(waitid(P_PID, children[i], &end, WEXITED | WNOWAIT) == 0);
  }
  signal(SIGCHLD, count_signal);
  await_checkpoints();
  int status = 0;
  EXPECT(waitpid(children[0], &status, WNOHANG) == children[0] && WEXITSTATUS(status) == 42);
  EXPECT(waitpid(children[1], &status, WNOHANG) == children[1] && WTERMSIG(status) == SIGINT);
  EXPECT(child_signals == 0 && wait(NULL) < 0);
}

/* As cpulimit does it. A checkpoint may find the worker stopped and its throttler about to stop
 * too. */
static void throttled_worker(void) {
  const pid_t worker = fork();
  if (worker == 0) {
    while (!may_proceed()) usleep(1000);
    _exit(7);
  }
  const pid_t throttler = fork();
  if (throttler == 0) {
    while (!may_proceed()) {
      EXPECT(kill(worker, SIGSTOP) == 0 && usleep(100) == 0 && kill(worker, SIGCONT) == 0);
      usleep(1000);
    }
    _exit(7);
  }
  await_checkpoints();
  int status = 0;
  EXPECT(waitpid(throttler, &status, 0) == throttler && WEXITSTATUS(status) == 7);
  EXPECT(waitpid(worker, &status, 0) == worker && WEXITSTATUS(status) == 7);
}

static void child_with_cleared_environment(void) {
  char* const arguments[] = {"sh", "-c",
                             "x=$$; until [ -e proceed ]; do :; done; [ $x = $$ ] && exit 7", NULL};
  char* const nothing[] = {NULL};
  pid_t child = 0;
  EXPECT(posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, nothing) == 0);
  await_checkpoints();
  int status = 0;
  EXPECT(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
}

RUN_SCENARIOS(SCENARIO(sessions_and_orphans), SCENARIO(group_without_leader), SCENARIO(zombies),
              SCENARIO(throttled_worker), SCENARIO(child_with_cleared_environment))
