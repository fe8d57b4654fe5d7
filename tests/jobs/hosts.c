/* A job that keeps checking what differs between hosts: clocks, timed waits, vector registers.
 * Whenever the mark "lap" is missing, it makes it again once every thread has been seen to work. */

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

#include "scenario.h"

enum { kWaitNanoseconds = 10 * 1000 * 1000, kSecond = 1000 * 1000 * 1000 };

static atomic_int finishing, holders, handlers;
static atomic_uint condition_waits, sleeps;

static struct timespec soon(void) {
  struct timespec time;
  EXPECT(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
  time.tv_nsec += kWaitNanoseconds;
  time.tv_sec += time.tv_nsec / kSecond;
  time.tv_nsec %= kSecond;
  return time;
}

static void* wait_on_condition(void* unused) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_condattr_t attributes;
  pthread_cond_t condition;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&condition, &attributes);
  pthread_mutex_lock(&mutex);
  while (!finishing) {
    const struct timespec deadline = soon();
    const int result = pthread_cond_timedwait(&condition, &mutex, &deadline);
    EXPECT(result == 0 || result == ETIMEDOUT);
    condition_waits++;
  }
  return unused;
}

static void* sleep_to_deadlines(void* unused) {
  while (!finishing) {
    const struct timespec deadline = soon();
    EXPECT(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) == 0);
    sleeps++;
  }
  return unused;
}

/* Holds the registers for the whole of the job's life: nothing between loading and storing them is
 * the compiler's or libc's. It waits on a futex, since ckpt warns when it cuts any other raw call
 * short. */
#define HOLD_REGISTERS(move, kind, numbers)                                                      \
  __asm__ volatile(                                                                              \
      "ldmxcsr %[control]\n fldt %[real]\n"                                                      \
      ".irp n," numbers "\n" move " 64*\\n(%[in]), %%" kind                                      \
      "\\n\n .endr\n"                                                                            \
      "lock incl %[holders]\n 1: mov %[pause], %%r10\n mov %[call], %%eax\n syscall\n cmpl $0, " \
      "%[stop]\n je 1b\n"                                                                        \
      ".irp n," numbers "\n" move " %%" kind                                                     \
      "\\n, 64*\\n(%[out])\n .endr\n"                                                            \
      "stmxcsr %[control]\n fstpt %[real]\n"                                                     \
      : [control] "+m"(control), [real] "+m"(real), [holders] "+m"(holders)                      \
      : [in] "r"(in), [out] "r"(out), [stop] "m"(finishing), [call] "i"(SYS_futex),              \
        [pause] "r"(&pause), "D"(&never), "S"(FUTEX_WAIT_PRIVATE), "d"(0)                        \
      : "rax", "rcx", "r10", "r11", "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4",      \
        "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",     \
        "xmm15")
#define SIXTEEN "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"

static void* hold_vector_registers(void* width_in_bytes) {
  const size_t width = (size_t)width_in_bytes;
  const struct timespec pause = {0, kWaitNanoseconds};
  const int never = 0;
  const uint32_t round_to_zero = 0x7f80;
  uint32_t control = round_to_zero;
  long double real = 1.0L / 3;
  uint8_t in[32][64], out[32][64];
  write_pattern(in, sizeof in, 1);
  if (width == 16) HOLD_REGISTERS("movdqu", "xmm", SIXTEEN);
  if (width == 32) HOLD_REGISTERS("vmovdqu", "ymm", SIXTEEN);
  if (width == 64) HOLD_REGISTERS("vmovdqu64", "zmm", SIXTEEN ",16,31");
  for (int i = 0; i < 16; i++) EXPECT(memcmp(in[i], out[i], width) == 0);
  if (width == 64) EXPECT(memcmp(in[16], out[16], 64) == 0 && memcmp(in[31], out[31], 64) == 0);
  EXPECT(control == round_to_zero && real == 1.0L / 3);
  return NULL;
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * kSecond + time.tv_nsec; }

static int64_t kernel_clock(clockid_t clock) {
  struct timespec time;
  EXPECT(syscall(SYS_clock_gettime, clock, &time) == 0);
  return nanoseconds(time);
}

/* libc asks the vDSO, which must agree with the kernel. */
static void check_steady_clocks(void) {
  static const clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_MONOTONIC_COARSE};
  static int64_t latest[3];
  for (int i = 0; i < 3; i++) {
    struct timespec time;
    EXPECT(clock_gettime(clocks[i], &time) == 0 && nanoseconds(time) >= latest[i]);
    latest[i] = kernel_clock(clocks[i]);
    EXPECT(latest[i] >= nanoseconds(time));
  }
}

/* Called only while the test waits, so that no eviction falls between the readings. */
static void check_rest_of_vdso(void) {
  const time_t now = kernel_clock(CLOCK_REALTIME) / kSecond;
  struct timeval day;
  struct timespec resolution;
  EXPECT(gettimeofday(&day, NULL) == 0 && labs(day.tv_sec - now) < 30);
  EXPECT(labs(time(NULL) - now) < 30);
  EXPECT(clock_getres(CLOCK_MONOTONIC, &resolution) == 0 && resolution.tv_nsec > 0);
  EXPECT(sched_getcpu() >= 0);
}

static void run_lap(void) {
  const unsigned waits_before = condition_waits, sleeps_before = sleeps;
  while (condition_waits < waits_before + 2 || sleeps < sleeps_before + 2) usleep(1000);
  check_rest_of_vdso();
  EXPECT(make_mark("lap"));
}

/* The first call of a function goes through the dynamic linker, which saves the vector registers
 * just below this frame. */
__attribute__((noinline)) static void bind_lazily(void) {
  uint8_t guard[4096];
  write_pattern(guard, sizeof guard, 2);
  EXPECT(getpgrp() >= 0);
  EXPECT(has_pattern(guard, sizeof guard, 2));
}

static void stay_in_handler(int signal) {
  (void)signal;
  handlers++;
  while (!finishing) usleep(10000);
}

/* The registers of these threads are in a second signal frame, on their stack or an alternate one.
 */
static void* hold_registers_beneath_handler(void* width) {
  const stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
  EXPECT(sigaltstack(&stack, NULL) == 0);
  return hold_vector_registers(width);
}

static void interrupt(pthread_t thread, int signal, int flags) {
  const struct sigaction action = {.sa_handler = stay_in_handler, .sa_flags = flags};
  EXPECT(sigaction(signal, &action, NULL) == 0 && pthread_kill(thread, signal) == 0);
}

static void travel(size_t vector_width, bool clocks_are_steady) {
  void* (*const bodies[])(void*) = {hold_registers_beneath_handler, hold_registers_beneath_handler,
                                    hold_vector_registers, wait_on_condition, sleep_to_deadlines};
  enum { kThreads = sizeof bodies / sizeof *bodies };
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; i++)
    EXPECT(pthread_create(&threads[i], NULL, bodies[i], (void*)vector_width) == 0);
  while (holders < 3) usleep(1000);
  interrupt(threads[0], SIGURG, 0);
  interrupt(threads[1], SIGWINCH, SA_ONSTACK);
  while (handlers < 2) usleep(1000);
  do {
    if (clocks_are_steady) check_steady_clocks();
    if (!has_mark("lap")) run_lap();
    usleep(1000);
  } while (!may_proceed());
  bind_lazily();
  finishing = 1;
  for (int i = 0; i < kThreads; i++) EXPECT(pthread_join(threads[i], NULL) == 0);
}

static void with_sse(void) { travel(16, true); }
static void with_avx(void) { travel(32, true); }
static void with_clocks_set_back(void) { travel(16, false); }

static void with_widest_registers(void) {
  travel(__builtin_cpu_supports("avx512f") ? 64 : __builtin_cpu_supports("avx") ? 32 : 16, true);
}

RUN_SCENARIOS(SCENARIO(with_sse), SCENARIO(with_avx), SCENARIO(with_widest_registers),
              SCENARIO(with_clocks_set_back))
