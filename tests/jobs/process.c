/* Signals, timers and the small settings of a process. */
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#include "scenario.h"

static volatile sig_atomic_t handled;
static void count_signal(int signal) { handled += signal != 0; }

static sigset_t set_of(int first, int second) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, first);
  sigaddset(&set, second);
  return set;
}

static void pending_signals(void) {
  const sigset_t blocked = set_of(SIGHUP, SIGRTMIN + 1);
  const sigset_t trigger = set_of(SIGTERM, SIGTERM);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  sigprocmask(SIG_BLOCK, &trigger, NULL);
  EXPECT(raise(SIGHUP) == 0 && kill(getpid(), SIGHUP) == 0 && raise(SIGTERM) == 0);
  for (int i = 0; i < 50; i++) sigqueue(getpid(), SIGRTMIN + 1, (union sigval){.sival_int = i});
  await_checkpoints();
  siginfo_t info;
  const struct timespec at_once = {0};
  /* One was for the thread and one for the process, so there are two. */
  for (int i = 0; i < 2; i++) EXPECT(sigtimedwait(&blocked, &info, &at_once) == SIGHUP);
  for (int i = 0; i < 50; i++) {
    EXPECT(sigtimedwait(&blocked, &info, &at_once) == SIGRTMIN + 1 && info.si_value.sival_int == i);
  }
  EXPECT(sigtimedwait(&blocked, &info, &at_once) < 0);
  EXPECT(sigtimedwait(&trigger, &info, &at_once) == SIGTERM);
}

static void pending_trigger_is_the_jobs(void) {
  const sigset_t trigger = set_of(SIGUSR1, SIGUSR1);
  signal(SIGUSR1, count_signal);
  sigprocmask(SIG_BLOCK, &trigger, NULL);
  EXPECT(kill(getpid(), SIGUSR1) == 0);
  await_checkpoints();
  sigprocmask(SIG_UNBLOCK, &trigger, NULL);
  EXPECT(handled == 1);
}

static void own_triggers_act_as_usual(void) {
  struct sigaction found;
  EXPECT(sigaction(SIGTERM, NULL, &found) == 0 && found.sa_handler == SIG_DFL);
  const struct sigaction once = {.sa_handler = count_signal, .sa_flags = SA_RESETHAND};
  EXPECT(sigaction(SIGUSR1, &once, NULL) == 0 && signal(SIGUSR2, SIG_IGN) == SIG_DFL);
  await_checkpoints();
  raise(SIGUSR2);
  int ends[2];
  EXPECT(pipe(ends) == 0);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    usleep(50000);
    kill(parent, SIGUSR1);
    pause();
    _exit(0);
  }
  /* Without SA_RESTART the read is interrupted, unless the signal came first. */
  char byte = 0;
  EXPECT(handled == 1 || (read(ends[0], &byte, 1) < 0 && errno == EINTR && handled == 1));
  EXPECT(sigaction(SIGUSR1, NULL, &found) == 0 && found.sa_handler == SIG_DFL);
  int status = 0;
  EXPECT(kill(child, SIGTERM) == 0 && waitpid(child, &status, 0) == child);
  EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

static void timers(void) {
  timer_t timer[3];
  struct sigevent event = {
      .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN, .sigev_value.sival_int = 77};
  for (int i = 0; i < 3; i++)
    EXPECT(timer_create(i == 1 ? CLOCK_REALTIME : CLOCK_PROCESS_CPUTIME_ID, &event, &timer[i]) ==
           0);
  const sigset_t blocked = set_of(SIGRTMIN, SIGALRM);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  EXPECT(timer_delete(timer[0]) == 0);
  EXPECT(timer_settime(timer[1], 0, &(struct itimerspec){{0, 100000}, {0, 100000}}, NULL) == 0);
  EXPECT(timer_settime(timer[2], 0, &(struct itimerspec){.it_value = {500, 0}}, NULL) == 0);
  EXPECT(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
  EXPECT(setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {300, 0}}, NULL) == 0);
  await_checkpoints();
  for (int alarms = 0, ticks = 0; alarms < 5 || ticks < 5;) {
    siginfo_t info;
    const int signal = sigtimedwait(&blocked, &info, &(struct timespec){30, 0});
    EXPECT(signal == SIGALRM || (signal == SIGRTMIN && info.si_value.sival_int == 77));
    ++*(signal == SIGALRM ? &alarms : &ticks);
  }
  struct itimerspec left;
  struct itimerval profile;
  EXPECT(timer_gettime(timer[2], &left) == 0 && left.it_value.tv_sec > 400);
  EXPECT(getitimer(ITIMER_PROF, &profile) == 0 && profile.it_value.tv_sec > 200);
}

static void settings(void) {
  EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 200}) == 0 && nice(3) >= 0);
  const int priority = getpriority(PRIO_PROCESS, 0);
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  EXPECT(prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_NAME, "re) named") == 0 &&
         setsid() == getpid());
  await_checkpoints();
  struct rlimit limit;
  int subreaper = 0;
  char name[16];
  EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 100 && limit.rlim_max == 200);
  EXPECT(getpriority(PRIO_PROCESS, 0) == priority && getsid(0) == getpid());
  EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && prctl(PR_GET_DUMPABLE) == 0);
  EXPECT(prctl(PR_GET_CHILD_SUBREAPER, &subreaper) == 0 && subreaper == 1);
  EXPECT(prctl(PR_GET_NAME, name) == 0 && strcmp(name, "re) named") == 0);
}

static void kernel_habits(void) {
  enum { kBarrier = 1 << 3, kRegisterBarrier = 1 << 4 };
  EXPECT(syscall(SYS_membarrier, kRegisterBarrier, 0, 0) == 0 &&
         prctl(PR_SET_TIMERSLACK, 1234) == 0);
  EXPECT(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);
  await_checkpoints();
  EXPECT(syscall(SYS_membarrier, kBarrier, 0, 0) == 0 && prctl(PR_GET_TIMERSLACK) == 1234);
  EXPECT(sched_getscheduler(0) == SCHED_BATCH);
}

static void tiny_alternate_stack(void) {
  static char memory[16384];
  write_pattern(memory, sizeof memory, 3);
  EXPECT(sigaltstack(&(stack_t){.ss_sp = memory + 8192, .ss_size = 2048}, NULL) == 0);
  await_checkpoints();
  EXPECT(has_pattern(memory, sizeof memory, 3));
}

static void deleted_directory(void) {
  EXPECT(mkdir("gone", 0700) == 0 && chdir("gone") == 0 && rmdir("../gone") == 0);
  await_checkpoints();
  EXPECT(open("file", O_CREAT | O_WRONLY, 0600) < 0 && errno == ENOENT);
}

static int count_entries(const char* path) {
  DIR* directory = opendir(path);
  int count = 0;
  while (readdir(directory) != NULL) count++;
  closedir(directory);
  return count;
}

static void nothing_shows(void) {
  const int descriptors = count_entries("/proc/self/fd");
  signal(SIGCHLD, count_signal);
  declare_ready();
  while (!may_proceed()) {
    EXPECT(wait(NULL) < 0 && errno == ECHILD);
    EXPECT(usleep(500) == 0);
  }
  EXPECT(handled == 0 && count_entries("/proc/self/fd") == descriptors);
  EXPECT(count_entries("/proc/self/task") == 3);
  char status[4096] = "";
  EXPECT(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0);
  EXPECT(strstr(status, "CapPrm:\t0000000000000000") != NULL);
}

RUN_SCENARIOS(SCENARIO(pending_signals), SCENARIO(pending_trigger_is_the_jobs),
              SCENARIO(own_triggers_act_as_usual), SCENARIO(timers), SCENARIO(settings),
              SCENARIO(tiny_alternate_stack), SCENARIO(kernel_habits), SCENARIO(deleted_directory),
              SCENARIO(nothing_shows))
