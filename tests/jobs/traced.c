/* What a tracer could change for a program. In most scenarios, some threads make system calls
 * without pause, and so could take another thread's signals, or starve it. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "scenario.h"

enum { kNeighbours = 24 };

static atomic_long calls[kNeighbours];

static void* make_calls(void* count) {
  for (;; ++*(atomic_long*)count) syscall(SYS_getppid);
  return NULL;
}

static void start_neighbours(int count) {
  pthread_t thread;
  for (int i = 0; i < count; i++) EXPECT(pthread_create(&thread, NULL, make_calls, &calls[i]) == 0);
}

static volatile sig_atomic_t alarm_code;

static void note_alarm(int signal, siginfo_t* info, void* frame) {
  (void)frame;
  alarm_code = signal == SIGALRM ? info->si_code : 0;
}

static void alarm_interrupts_the_main_thread(void) {
  sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = note_alarm, .sa_flags = SA_SIGINFO}, NULL);
  start_neighbours(1);
  await_checkpoints();
  for (int round = 0; round < 10; round++) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 200000}}, NULL);
    EXPECT(poll(NULL, 0, 10000) == -1 && errno == EINTR && alarm_code == SI_KERNEL);
  }
}

static void ignored_signals_cut_no_write_short(void) {
  static char data[1 << 20];
  int ends[2];
  EXPECT(pipe(ends) == 0);
  const pid_t writer = getpid();
  if (fork() == 0) {
    close(ends[1]);
    while (read(ends[0], data, sizeof data) > 0) kill(writer, SIGWINCH);
    _exit(0);
  }
  start_neighbours(1);
  declare_ready();
  for (int round = 0; round < 20 || !may_proceed(); round++)
    EXPECT(write(ends[1], data, sizeof data) == sizeof data);
}

static void no_thread_starves(void) {
  start_neighbours(kNeighbours);
  await_checkpoints();
  for (int i = 0; i < kNeighbours; i++) {
    for (const long before = calls[i]; calls[i] < before + 100;) usleep(1000);
  }
}

static void* return_if_traced(void* expected) {
  char status[4096] = "";
  FILE* file = fopen("/proc/thread-self/status", "r");
  EXPECT(file != NULL && fread(status, 1, sizeof status - 1, file) > 0 && fclose(file) == 0);
  const bool is_traced = strstr(status, "TracerPid:\t0\n") == NULL;
  return is_traced ? expected : NULL;
}

static void* fork_again_and_again(void* unused) {
  for (;;) {
    const pid_t child = fork();
    if (child == 0) raise(SIGKILL);
    waitpid(child, NULL, 0);
  }
  return unused;
}

static void every_new_thread_is_like_the_first(void) {
  pthread_t thread;
  void* const first = return_if_traced(calls);
  await_checkpoints();
  EXPECT(pthread_create(&thread, NULL, fork_again_and_again, NULL) == 0);
  for (int round = 0; round < 300; round++) {
    void* result = NULL;
    EXPECT(pthread_create(&thread, NULL, return_if_traced, calls) == 0);
    EXPECT(pthread_join(thread, &result) == 0 && result == first);
  }
}

static void bad_pointers_give_efault(void) {
  await_checkpoints();
  EXPECT(syscall(SYS_sigaltstack, 8, 0) == -1 && errno == EFAULT);
  EXPECT(syscall(SYS_rt_sigaction, 33, 8, 0, 8) == -1 && errno == EFAULT);
  EXPECT(syscall(SYS_execve, 8, 0, 0) == -1 && errno == EFAULT);
}

/* The signal frame alone would not fit. */
static void small_alternate_stack(void) {
  static uint8_t memory[3 * 2048];
  write_pattern(memory, sizeof memory, 1);
  sigaltstack(&(stack_t){.ss_sp = memory + 4096, .ss_size = 2048}, NULL);
  await_checkpoints();
  EXPECT(has_pattern(memory, 4096, 1));
}

RUN_SCENARIOS(SCENARIO(alarm_interrupts_the_main_thread),
              SCENARIO(ignored_signals_cut_no_write_short), SCENARIO(no_thread_starves),
              SCENARIO(every_new_thread_is_like_the_first), SCENARIO(bad_pointers_give_efault),
              SCENARIO(small_alternate_stack))
