/* Jobs that remember what differs on the next node: its clocks and its CPUs. */
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/times.h>
#include <time.h>

#include "scenario.h"

static double seconds(clockid_t clock) {
  struct timespec time;
  EXPECT(clock_gettime(clock, &time) == 0);
  return time.tv_sec + time.tv_nsec / 1e9;
}

/* Prints how far each steady clock has advanced, and last how much time has really passed. */
static void elapsed_time(void) {
  const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_MONOTONIC_RAW};
  const double real_start = seconds(CLOCK_REALTIME);
  const clock_t ticks = times(NULL);
  double starts[3];
  for (int i = 0; i < 3; i++) starts[i] = seconds(clocks[i]);
  await_checkpoints();
  for (int i = 0; i < 3; i++) printf("%f ", seconds(clocks[i]) - starts[i]);
  printf("%f ", (double)(times(NULL) - ticks) / sysconf(_SC_CLK_TCK));
  printf("%f\n", seconds(CLOCK_REALTIME) - real_start);
}

static cpu_set_t present_cpus;

static void expect_present_cpus(void) {
  cpu_set_t own;
  EXPECT(sched_getaffinity(0, sizeof own, &own) == 0 && CPU_EQUAL(&own, &present_cpus));
}

static void* check_bound_thread(void* stack_size) {
  pthread_attr_t attributes;
  size_t size = 0;
  expect_present_cpus();
  EXPECT(pthread_getattr_np(pthread_self(), &attributes) == 0);
  EXPECT(pthread_attr_getstacksize(&attributes, &size) == 0 && size == *(size_t*)stack_size);
  return NULL;
}

/* Binds threads to the CPUs of its first run, in each of the ways that OpenMP's runtimes do. */
static void remembered_cpus(void) {
  size_t stack_size = 1 << 20;
  cpu_set_t first;
  pthread_attr_t attributes;
  EXPECT(sched_getaffinity(0, sizeof first, &first) == 0 && pthread_attr_init(&attributes) == 0);
  EXPECT(pthread_attr_setaffinity_np(&attributes, sizeof first, &first) == 0);
  EXPECT(pthread_attr_setstacksize(&attributes, stack_size) == 0);
  await_checkpoints();
  EXPECT(sched_getaffinity(0, sizeof present_cpus, &present_cpus) == 0);
  EXPECT(!CPU_EQUAL(&first, &present_cpus));
  pthread_t thread;
  EXPECT(pthread_create(&thread, &attributes, check_bound_thread, &stack_size) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
  EXPECT(pthread_setaffinity_np(pthread_self(), sizeof first, &first) == 0);
  expect_present_cpus();
  EXPECT(sched_setaffinity(0, sizeof first, &first) == 0);
  expect_present_cpus();
  EXPECT(syscall(SYS_sched_setaffinity, 0, sizeof first, &first) == 0);
  expect_present_cpus();
}

RUN_SCENARIOS(SCENARIO(elapsed_time), SCENARIO(remembered_cpus))
