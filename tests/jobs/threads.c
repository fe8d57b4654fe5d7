/* Threads that are hard to stop or to bring back. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "scenario.h"

static atomic_bool finished;
static atomic_int running;

static pthread_t start_with(const pthread_attr_t* attributes, void* (*body)(void*),
                            void* argument) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, attributes, body, argument) == 0);
  return thread;
}

static void await_running(int count) {
  while (running < count) usleep(1000);
}

static void finish(const pthread_t* threads, int count) {
  finished = true;
  for (int i = 0; i < count; i++) EXPECT(pthread_join(threads[i], NULL) == 0);
}

static void* hold_most_of_the_stack(void* unused) {
  char ballast[3000];
  write_pattern(ballast, sizeof ballast, 5);
  running++;
  while (!finished) usleep(2000);
  EXPECT(has_pattern(ballast, sizeof ballast, 5));
  return unused;
}

static void smallest_stacks(void) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  EXPECT(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
  pthread_t threads[8];
  for (int i = 0; i < 8; i++) threads[i] = start_with(&small, hold_most_of_the_stack, NULL);
  await_running(8);
  await_checkpoints();
  finish(threads, 8);
}

static void* carry_on_for_main(void* main_thread) {
  EXPECT(pthread_join(*(pthread_t*)main_thread, NULL) == 0);
  await_checkpoints();
  EXPECT(make_mark("passed"));
  exit(0);
}

static void outlives_main(void) {
  static pthread_t main_thread;
  main_thread = pthread_self();
  start_with(NULL, carry_on_for_main, &main_thread);
  pthread_exit(NULL);
}

static void* keep_signal_and_pin(void* unused) {
  cpu_set_t pinned;
  cpu_set_t found;
  CPU_ZERO(&pinned);
  CPU_SET(sched_getcpu(), &pinned);
  EXPECT(sched_setaffinity(0, sizeof pinned, &pinned) == 0 && raise(SIGHUP) == 0);
  running++;
  while (!finished) usleep(2000);
  sigset_t pending;
  EXPECT(sigpending(&pending) == 0 && sigismember(&pending, SIGHUP));
  EXPECT(sched_getaffinity(0, sizeof found, &found) == 0 && CPU_EQUAL(&pinned, &found));
  return unused;
}

static void each_keeps_its_own(void) {
  sigset_t set;
  cpu_set_t before;
  cpu_set_t after;
  sigfillset(&set);
  pthread_sigmask(SIG_BLOCK, &set, NULL);
  sched_getaffinity(0, sizeof before, &before);
  const pthread_t other = start_with(NULL, keep_signal_and_pin, NULL);
  await_running(1);
  await_checkpoints();
  EXPECT(sigpending(&set) == 0 && !sigismember(&set, SIGHUP));
  EXPECT(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
  finish(&other, 1);
}

static pthread_mutex_t ledger_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static uint64_t ledger;

static void* pay_in(void* amount) {
  uint64_t* note = malloc(sizeof *note + (uintptr_t)amount % 70000);
  *note = (uintptr_t)amount;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  EXPECT(pthread_mutex_lock(&ledger_lock) == 0);
  ledger += *note;
  EXPECT(pthread_mutex_unlock(&ledger_lock) == 0);
  free(note);
  running--;
  return NULL;
}

/* Threads that start pinned wait for their creator, and detached ones free their own stacks: both
 * with all signals blocked. */
static void* hire_payers(void* total) {
  pthread_attr_t attributes;
  cpu_set_t cpus;
  pthread_attr_init(&attributes);
  sched_getaffinity(0, sizeof cpus, &cpus);
  pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  for (uintptr_t amount = 1; !finished; amount += 977) {
    void* argument = (void*)amount; /* NOLINT(performance-no-int-to-ptr) */
    *(uint64_t*)total += amount;
    running++;
    if (amount % 2 == 0 && running < 16) {
      start_with(&attributes, pay_in, argument);
    } else if (amount % 3 == 0) {
      pay_in(argument);
    } else {
      EXPECT(pthread_join(start_with(NULL, pay_in, argument), NULL) == 0);
    }
  }
  return NULL;
}

static void churn(void) {
  uint64_t totals[3] = {0};
  pthread_t employers[3];
  for (int i = 0; i < 3; i++) employers[i] = start_with(NULL, hire_payers, &totals[i]);
  await_checkpoints();
  finish(employers, 3);
  while (running != 0) usleep(1000);
  EXPECT(ledger != 0 && ledger == totals[0] + totals[1] + totals[2]);
}

static void make_held_mutex(pthread_mutex_t* mutex, int (*set)(pthread_mutexattr_t*, int),
                            int kind) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  EXPECT(set(&attributes, kind) == 0 && pthread_mutex_init(mutex, &attributes) == 0);
  EXPECT(pthread_mutex_lock(mutex) == 0);
}

static void* take_and_return(void* mutex) {
  running++;
  EXPECT(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
  return NULL;
}

static void inheriting_mutex_made_later(void) {
  static pthread_mutex_t mutex;
  await_checkpoints();
  make_held_mutex(&mutex, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
  const pthread_t waiter = start_with(NULL, take_and_return, &mutex);
  await_running(1);
  usleep(20000);
  EXPECT(pthread_mutex_unlock(&mutex) == 0);
  finish(&waiter, 1);
}

/* The file is too large to be put back, so an eviction must leave it untouched. */
static void robust_mutex_in_a_large_file(void) {
  const size_t size = 20 << 20;
  const int file = open("database", O_RDWR | O_CREAT, 0600);
  EXPECT(ftruncate(file, (off_t)size) == 0);
  pthread_mutex_t* mutex = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  make_held_mutex(mutex, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
  await_checkpoints();
  EXPECT(pthread_mutex_unlock(mutex) == 0);
}

static void* end_at_once(void* unused) { return unused; }

/* Such threads start after the restart, and some have ended by the time that they are detached. */
static void detaches_ended_threads(void) {
  const pthread_t first = start_with(NULL, hold_most_of_the_stack, NULL);
  await_running(1);
  await_checkpoints();
  for (int i = 0; i < 20; i++) {
    const pthread_t thread = start_with(NULL, end_at_once, NULL);
    usleep(2000);
    EXPECT((i % 2 == 0 ? pthread_detach(thread) : pthread_join(thread, NULL)) == 0);
  }
  finish(&first, 1);
}

static void* block_everything_raw(void* unused) {
  const uint64_t all = ~(uint64_t)0;
  pthread_setname_np(pthread_self(), "stubborn");
  EXPECT(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all) == 0);
  running++;
  while (!finished) usleep(2000);
  return unused;
}

static void unstoppable(void) {
  const pthread_t other = start_with(NULL, block_everything_raw, NULL);
  await_running(1);
  await_checkpoints();
  finish(&other, 1);
}

RUN_SCENARIOS(SCENARIO(smallest_stacks), SCENARIO(outlives_main), SCENARIO(each_keeps_its_own),
              SCENARIO(churn), SCENARIO(detaches_ended_threads),
              SCENARIO(inheriting_mutex_made_later), SCENARIO(robust_mutex_in_a_large_file),
              SCENARIO(unstoppable))
