/* Calls that take a thread's handle, and CPU-time clocks, after restarts with either kind of ids.
 */
#include <dirent.h>
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/times.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>

#include "scenario.h"

enum { CROWD = 100, BURN_MS = 150 };

static sem_t answered;
static atomic_ulong signalled;
static atomic_int signal_value;

static pthread_t start(void* (*body)(void*), void* argument) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

static void* finish(pthread_t thread) {
  void* result = NULL;
  EXPECT(pthread_join(thread, &result) == 0);
  return result;
}

static void* do_nothing(void* unused) { return unused; }

static void* idle(void* unused) {
  for (;;) pause();
  return unused;
}

static void answer(int signal, siginfo_t* info, void* frame) {
  (void)signal, (void)frame;
  signalled = pthread_self();
  signal_value = info->si_value.sival_int;
  sem_post(&answered);
}

static void await_answer(void) {
  while (sem_wait(&answered) != 0) EXPECT(errno == EINTR);
}

static void check_signals(pthread_t thread) {
  sigaction(SIGHUP, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
  EXPECT(pthread_kill(thread, 0) == 0 && pthread_kill(thread, 100) == EINVAL);
  EXPECT(pthread_kill(thread, SIGHUP) == 0);
  await_answer();
  EXPECT(signalled == thread && pthread_sigqueue(thread, SIGHUP, (union sigval){42}) == 0);
  await_answer();
  EXPECT(signalled == thread && signal_value == 42);
}

static void check_name(pthread_t thread, const char* old_name, const char* new_name) {
  char name[16];
  EXPECT(pthread_getname_np(thread, name, sizeof name) == 0 && strcmp(name, old_name) == 0);
  EXPECT(pthread_setname_np(thread, new_name) == 0);
  EXPECT(pthread_getname_np(thread, name, sizeof name) == 0 && strcmp(name, new_name) == 0);
  EXPECT(pthread_setname_np(thread, "longer than fifteen") == ERANGE);
}

static void check_scheduling(pthread_t thread) {
  cpu_set_t one, found;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  EXPECT(pthread_setaffinity_np(thread, sizeof one, &one) == 0);
  EXPECT(pthread_getaffinity_np(thread, sizeof found, &found) == 0 && CPU_EQUAL(&one, &found));

  int policy = 0;
  struct sched_param parameters = {0};
  EXPECT(pthread_setschedparam(thread, SCHED_BATCH, &parameters) == 0);
  EXPECT(pthread_setschedprio(thread, 0) == 0);
  EXPECT(pthread_getschedparam(thread, &policy, &parameters) == 0 && policy == SCHED_BATCH);

  pthread_attr_t attributes;
  void* stack = NULL;
  size_t size = 0;
  EXPECT(pthread_getattr_np(thread, &attributes) == 0);
  EXPECT(pthread_attr_getstack(&attributes, &stack, &size) == 0 && stack && size >= 65536);
  EXPECT(pthread_attr_getaffinity_np(&attributes, sizeof found, &found) == 0);
  EXPECT(CPU_EQUAL(&one, &found) && pthread_attr_destroy(&attributes) == 0);
}

/* One at a time, so that a cancellation that hits the wrong thread shows. */
static void every_call_on_a_crowd(void) {
  pthread_t threads[CROWD];
  char names[CROWD][16];
  for (int i = 0; i < CROWD; i++) {
    snprintf(names[i], sizeof names[i], "thread %d", i);
    EXPECT(pthread_setname_np(threads[i] = start(idle, NULL), names[i]) == 0);
  }
  await_checkpoints();
  for (int i = 0; i < CROWD; i++) {
    check_signals(threads[i]);
    check_name(threads[i], names[i], "renamed");
    check_scheduling(threads[i]);
    EXPECT(pthread_cancel(threads[i]) == 0 && finish(threads[i]) == PTHREAD_CANCELED);
  }
  check_signals(pthread_self());
  check_scheduling(pthread_self());
}

static void* check_first_thread(void* first) {
  check_signals(*(pthread_t*)first);
  check_name(*(pthread_t*)first, "handles", "first");
  return NULL;
}

static void one_thread_that_makes_more(void) {
  pthread_t self = pthread_self();
  const pid_t first_pid = getpid();
  await_checkpoints();
  finish(start(check_first_thread, &self));
  EXPECT(sigqueue(first_pid, SIGHUP, (union sigval){7}) == 0 && sem_trywait(&answered) == 0);
  EXPECT(kill(first_pid, SIGHUP) == 0 && sem_trywait(&answered) == 0);
  const pid_t child = fork();
  if (child == 0) {
    check_name(self, "first", "handles");
    finish(start(check_first_thread, &self));
    _exit(0);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void signals_nonstop(void) {
  const pthread_t other = start(idle, NULL);
  declare_ready();
  while (!may_proceed()) check_signals(other);
}

static pthread_mutex_t locks[CROWD];

static void* hold_lock(void* lock) {
  EXPECT(pthread_mutex_lock(lock) == 0 && sem_post(&answered) == 0);
  return idle(NULL);
}

/* A thread that glibc took for a lock's owner would get it. */
static void* try_every_lock(void* unused) {
  for (int i = 0; i < CROWD; i++) EXPECT(pthread_mutex_trylock(&locks[i]) == EBUSY);
  sem_post(&answered);
  return idle(unused);
}

static int try_every_lock_in_c11(void* unused) { return try_every_lock(unused) != NULL; }

/* The test makes the kernel give out the old ids again. */
static void new_threads_own_no_old_locks(void) {
  for (int i = 0; i < CROWD; i++) {
    finish(start(do_nothing, NULL)); /* Leaves a gap in the ids. */
    locks[i] = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    start(hold_lock, &locks[i]);
    await_answer();
  }
  await_checkpoints();
  for (int i = 0; i < 2 * CROWD; i++) {
    thrd_t thread = 0;
    clockid_t clock;
    struct timespec time;
    if (i % 4 < 2) thread = start(try_every_lock, NULL);
    if (i % 4 >= 2) EXPECT(thrd_create(&thread, try_every_lock_in_c11, NULL) == thrd_success);
    check_name(thread, "handles", "newcomer");
    EXPECT(pthread_getcpuclockid(thread, &clock) == 0 && clock_gettime(clock, &time) == 0);
    await_answer();
    check_signals(thread);
    EXPECT(pthread_cancel(thread) == 0 && finish(thread) == PTHREAD_CANCELED);
  }
}

static int count_threads_with(const char* line) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  for (struct dirent* task; (task = readdir(tasks)) != NULL;) {
    char path[300], status[4096] = {0};
    snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
    FILE* file = task->d_name[0] == '.' ? NULL : fopen(path, "r");
    if (file == NULL) continue;
    count += fread(status, 1, sizeof status - 1, file) > 0 && strstr(status, line) != NULL;
    fclose(file);
  }
  closedir(tasks);
  return count;
}

/* Only root can make a change that shows. */
static void credentials_reach_every_thread(void) {
  for (int i = 1; i < 10; i++) start(idle, NULL);
  declare_ready();
  while (!may_proceed()) EXPECT(setgid(getgid()) == 0 && seteuid(geteuid()) == 0);
  if (geteuid() != 0) {
    EXPECT(setuid(0) == -1 && setgroups(0, NULL) == -1);
    return;
  }
  EXPECT(setgroups(2, (gid_t[]){7, 8}) == 0 && count_threads_with("Groups:\t7 8") == 10);
  EXPECT(initgroups("no such user", 9) == 0 && count_threads_with("Groups:\t9") == 10);
  EXPECT(setresgid(1, 2, 3) == 0 && count_threads_with("Gid:\t1\t2\t3") == 10);
  EXPECT(setegid(4) == 0 && count_threads_with("Gid:\t1\t4\t3") == 10);
  EXPECT(setregid(5, 6) == 0 && count_threads_with("Gid:\t5\t6\t6") == 10);
  EXPECT(setresuid(11, 0, 12) == 0 && count_threads_with("Uid:\t11\t0\t12") == 10);
}

static void tick(union sigval count) { ++*(atomic_int*)count.sival_ptr; }

static timer_t start_ticking(atomic_int* count) {
  timer_t timer;
  struct sigevent event = {
      .sigev_notify = SIGEV_THREAD, .sigev_notify_function = tick, .sigev_value.sival_ptr = count};
  EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  EXPECT(timer_settime(timer, 0, &(struct itimerspec){{0, 5000000}, {0, 5000000}}, NULL) == 0);
  return timer;
}

static void await_ticks(atomic_int* count) {
  for (const int before = *count; *count < before + 2;) usleep(1000);
}

static void timers_that_start_threads(void) {
  static atomic_int old_ticks, new_ticks;
  const timer_t old_timer = start_ticking(&old_ticks);
  declare_ready();
  for (bool last = false; !last;) {
    last = may_proceed();
    const timer_t timer = start_ticking(&new_ticks);
    await_ticks(&new_ticks);
    EXPECT(timer_delete(timer) == 0);
  }
  await_ticks(&old_ticks);
  EXPECT(timer_delete(old_timer) == 0);
  while (count_threads_with("State:") > 2) usleep(1000); /* Only glibc's helper stays. */
}

static int64_t microseconds(clockid_t clock) {
  struct timespec time;
  EXPECT(clock_gettime(clock, &time) == 0);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int64_t usage_of(int who) {
  struct rusage usage;
  EXPECT(getrusage(who, &usage) == 0);
  return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
         usage.ru_stime.tv_usec;
}

static void burn(void) {
  while (microseconds(CLOCK_THREAD_CPUTIME_ID) < BURN_MS * 1000L) continue;
}

static void* burn_and_idle(void* unused) {
  burn();
  sem_post(&answered);
  return idle(unused);
}

static void cpu_time_never_goes_back(void) {
  clockid_t of_thread, of_process;
  if (fork() == 0) burn(), _exit(0);
  EXPECT(pthread_getcpuclockid(start(burn_and_idle, NULL), &of_thread) == 0);
  EXPECT(clock_getcpuclockid(getpid(), &of_process) == 0);
  burn();
  await_answer();
  EXPECT(wait(NULL) > 0);
  declare_ready();
  int64_t before[10] = {0};
  for (bool last = false; !last;) {
    last = may_proceed();
    struct tms ticks;
    times(&ticks);
    const int64_t readings[] = {microseconds(CLOCK_PROCESS_CPUTIME_ID),
                                microseconds(CLOCK_THREAD_CPUTIME_ID),
                                microseconds(of_thread),
                                microseconds(of_process),
                                clock(),
                                usage_of(RUSAGE_SELF),
                                usage_of(RUSAGE_THREAD),
                                usage_of(RUSAGE_CHILDREN),
                                (ticks.tms_utime + ticks.tms_stime) * 10000,
                                (ticks.tms_cutime + ticks.tms_cstime) * 10000};
    for (int i = 0; i < 10; i++) {
      if (readings[i] < before[i]) dprintf(2, "%d: %ld after %ld\n", i, readings[i], before[i]);
      EXPECT(readings[i] >= before[i] && readings[i] > BURN_MS * 500L);
      before[i] = readings[i];
    }
  }
  EXPECT(microseconds(of_thread) < BURN_MS * 2000L); /* It has been idle ever since. */
  if (fork() == 0) _exit(clock() > BURN_MS * 500L || usage_of(RUSAGE_CHILDREN) != 0);
  int status = -1;
  EXPECT(wait(&status) > 0 && status == 0);
}

RUN_SCENARIOS(SCENARIO(every_call_on_a_crowd), SCENARIO(one_thread_that_makes_more),
              SCENARIO(signals_nonstop), SCENARIO(new_threads_own_no_old_locks),
              SCENARIO(credentials_reach_every_thread), SCENARIO(timers_that_start_threads),
              SCENARIO(cpu_time_never_goes_back))
