/* A signal that comes while the job is stopped must still end the wait that the checkpoint cut
 * short. Waits for System V objects are here too, since a signal is the only way out of them. */
#include <ckpt.h>
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <time.h>

#include "scenario.h"

static volatile sig_atomic_t handled;
static int late_signal;

static void note_signal(int signal) { handled = signal; }

/* Runs in ckpt's handler, on the only thread, which has every signal blocked. */
static void signal_on_last_checkpoint(int outcome, void* unused) {
  (void)outcome, (void)unused;
  if (has_mark("last")) EXPECT(raise(late_signal) == 0);
}

static void prepare(int signal) {
  late_signal = signal;
  sigaction(signal, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART}, NULL);
  __typeof__(ckpt_add_hooks)* add_hooks = dlsym(RTLD_DEFAULT, "ckpt_add_hooks");
  EXPECT(add_hooks && add_hooks(NULL, signal_on_last_checkpoint, NULL) == 0);
  declare_ready();
}

static void expect_interruption(long result) {
  EXPECT(result == -1 && errno == EINTR && handled == late_signal);
}

static void ends_a_sleep(void) {
  struct timespec time = {3600, 0};
  prepare(SIGHUP);
  expect_interruption(nanosleep(&time, &time));
  EXPECT(time.tv_sec >= 3400 && time.tv_sec < 3600);
}

static void ends_a_poll_with_a_real_time_signal(void) {
  prepare(SIGRTMIN + 1);
  expect_interruption(poll(NULL, 0, -1));
}

static void ends_a_pause_with_a_trigger(void) {
  prepare(SIGUSR1);
  expect_interruption(pause());
}

static void ends_semop(void) {
  const int id = semget(IPC_PRIVATE, 1, 0600);
  prepare(SIGHUP);
  expect_interruption(semop(id, &(struct sembuf){.sem_op = -1}, 1));
  EXPECT(semctl(id, 0, IPC_RMID) == 0);
}

static void ends_msgrcv(void) {
  const int id = msgget(IPC_PRIVATE, 0600);
  long message[2];
  prepare(SIGHUP);
  expect_interruption(msgrcv(id, message, sizeof(long), 0, 0));
  EXPECT(msgctl(id, IPC_RMID, NULL) == 0);
}

RUN_SCENARIOS(SCENARIO(ends_a_sleep), SCENARIO(ends_a_poll_with_a_real_time_signal),
              SCENARIO(ends_a_pause_with_a_trigger), SCENARIO(ends_semop), SCENARIO(ends_msgrcv))
