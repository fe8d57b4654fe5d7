/* Settings of a process or a thread, as prctl() and /proc list them. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "host_needs.h"

static pthread_barrier_t barrier;

static pthread_t start_thread(void* (*body)(void*)) {
  pthread_t thread;
  EXPECT(pthread_barrier_init(&barrier, NULL, 2) == 0);
  EXPECT(pthread_create(&thread, NULL, body, NULL) == 0);
  return thread;
}

static void meet(void) { pthread_barrier_wait(&barrier); }

static void write_setting(const char* path, const char* value) {
  const int fd = open(path, O_WRONLY);
  EXPECT(write(fd, value, strlen(value)) > 0 && close(fd) == 0);
}

static bool has_setting(const char* path, const char* value) {
  char found[32] = "";
  return read(open(path, O_RDONLY), found, sizeof found - 1) > 0 && strcmp(found, value) == 0;
}

static void proc_files(void) {
  write_setting("/proc/self/oom_score_adj", "700");
  write_setting("/proc/self/coredump_filter", "0x17");
  await_checkpoints();
  EXPECT(has_setting("/proc/self/oom_score_adj", "700\n"));
  EXPECT(has_setting("/proc/self/coredump_filter", "00000017\n"));
}

static void* set_thread_options(void* unused) {
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_KEEPCAPS, 1) == 0);
  EXPECT(prctl(PR_MCE_KILL, PR_MCE_KILL_SET, PR_MCE_KILL_EARLY, 0, 0) == 0);
  const int policy = SCHED_BATCH | SCHED_RESET_ON_FORK;
  EXPECT(sched_setscheduler(0, policy, &(struct sched_param){0}) == 0);
  meet();
  meet();
  EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && prctl(PR_GET_KEEPCAPS) == 1);
  EXPECT(prctl(PR_MCE_KILL_GET, 0, 0, 0, 0) == PR_MCE_KILL_EARLY);
  EXPECT(sched_getscheduler(0) == policy);
  return unused;
}

static void options_of_one_thread(void) {
  const int forgoes_privileges = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
  const pthread_t thread = start_thread(set_thread_options);
  meet();
  await_checkpoints();
  meet();
  EXPECT(pthread_join(thread, NULL) == 0 && prctl(PR_GET_KEEPCAPS) == 0);
  EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == forgoes_privileges);
}

static void write_execute_ban(void) {
  enum { kSet = 65, kGet = 66 };
  require_of_host(prctl(kSet, 1, 0, 0, 0) == 0);
  await_checkpoints();
  EXPECT(prctl(kGet, 0, 0, 0, 0) == 1);
}

static int thread_policy(void) {
  int mode = -1;
  EXPECT(syscall(SYS_get_mempolicy, &mode, NULL, 0, NULL, 0) == 0);
  return mode;
}

static void* keep_default_policy(void* unused) {
  meet();
  EXPECT(thread_policy() == MPOL_DEFAULT);
  return unused;
}

static void numa_policy_of_thread(void) {
  const unsigned long first_node = 1;
  const pthread_t thread = start_thread(keep_default_policy);
  require_of_host(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &first_node, 64) == 0);
  await_checkpoints();
  meet();
  EXPECT(pthread_join(thread, NULL) == 0 && thread_policy() == MPOL_INTERLEAVE);
}

/* Makes the call fail with EDOM. Without flags it goes through prctl(). */
static void forbid(int call, unsigned flags) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {4, steps};
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(flags == 0 ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0
                    : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) == 0);
}

static bool is_forbidden(int call) { return syscall(call, -1, 0, 0) < 0 && errno == EDOM; }

static void* inherit_filter(void* unused) {
  meet();
  EXPECT(is_forbidden(SYS_fchdir) && is_forbidden(SYS_listen) && !is_forbidden(SYS_syncfs));
  return unused;
}

static void seccomp_filters_of_threads(void) {
  forbid(SYS_fchdir, 0);
  const pthread_t thread = start_thread(inherit_filter);
  forbid(SYS_listen, SECCOMP_FILTER_FLAG_TSYNC);
  forbid(SYS_syncfs, 0);
  await_checkpoints();
  EXPECT(is_forbidden(SYS_fchdir) && is_forbidden(SYS_listen) && is_forbidden(SYS_syncfs));
  meet();
  EXPECT(pthread_join(thread, NULL) == 0);
}

static void* await_second_filter(void* unused) {
  meet();
  EXPECT(is_forbidden(SYS_fchdir) && is_forbidden(SYS_syncfs));
  return unused;
}

/* The kernel synchronises threads only if they share the very same filters. */
static void seccomp_filter_stays_shared(void) {
  forbid(SYS_fchdir, 0);
  const pthread_t thread = start_thread(await_second_filter);
  await_checkpoints();
  forbid(SYS_syncfs, SECCOMP_FILTER_FLAG_TSYNC);
  meet();
  EXPECT(pthread_join(thread, NULL) == 0);
}

/* The test turns glibc's own area off. */
static void own_rseq_area(void) {
  enum { kSignature = 0x12345678 };
  static _Alignas(32) uint32_t area[8];
  require_of_host(syscall(SYS_rseq, area, sizeof area, 0, kSignature) == 0);
  await_checkpoints();
  EXPECT(syscall(SYS_rseq, area, sizeof area, 0, kSignature) < 0 && errno == EBUSY);
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

static int64_t now(clockid_t clock) {
  struct timespec time;
  EXPECT(clock_gettime(clock, &time) == 0);
  return nanoseconds(time);
}

static int64_t time_left(timer_t timer) {
  struct itimerspec setting;
  EXPECT(timer_gettime(timer, &setting) == 0);
  return nanoseconds(setting.it_value);
}

static timer_t start_absolute_timer(clockid_t clock, time_t deadline) {
  timer_t timer;
  EXPECT(timer_create(clock, NULL, &timer) == 0);
  const struct itimerspec setting = {.it_value = {deadline, 0}};
  EXPECT(timer_settime(timer, TIMER_ABSTIME, &setting, NULL) == 0);
  return timer;
}

/* The clock is read before the time left, so a delay between the two only lowers their sum. */
static void absolute_timers(void) {
  enum { kSlack = 2000000 };
  const time_t date = time(NULL) + 1000;
  const timer_t by_date = start_absolute_timer(CLOCK_REALTIME, date);
  while (now(CLOCK_PROCESS_CPUTIME_ID) < 25 * kSlack) continue;
  await_checkpoints();
  const int64_t wall_time = now(CLOCK_REALTIME);
  EXPECT(wall_time + time_left(by_date) < date * 1000000000 + kSlack);
  const int64_t cpu_time = now(CLOCK_PROCESS_CPUTIME_ID);
  const timer_t by_cpu = start_absolute_timer(CLOCK_PROCESS_CPUTIME_ID, 1000);
  EXPECT(cpu_time + time_left(by_cpu) < 1000 * 1000000000L + 10 * kSlack);
}

RUN_SCENARIOS(SCENARIO(proc_files), SCENARIO(options_of_one_thread), SCENARIO(write_execute_ban),
              SCENARIO(numa_policy_of_thread), SCENARIO(seccomp_filters_of_threads),
              SCENARIO(seccomp_filter_stays_shared), SCENARIO(own_rseq_area),
              SCENARIO(absolute_timers))
