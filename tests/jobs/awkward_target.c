/* Jobs that `ckpt save` has trouble recognising or hearing. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "scenario.h"

static void plain(void) { await_checkpoints(); }

static void not_dumpable(void) {
  EXPECT(prctl(PR_SET_DUMPABLE, 0) == 0);
  await_checkpoints();
}

static void all_signals_blocked(void) {
  sigset_t all;
  sigfillset(&all);
  EXPECT(sigprocmask(SIG_BLOCK, &all, NULL) == 0);
  await_checkpoints();
}

static void descriptors_used_up(void) {
  const struct rlimit limit = {32, 32};
  EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  while (open("/dev/null", O_RDONLY) >= 0) {
  }
  await_checkpoints();
}

static void* outlive(void* first_thread) {
  EXPECT(pthread_join((pthread_t)first_thread, NULL) == 0);
  await_checkpoints();
  EXPECT(make_mark("passed"));
  return NULL;
}

static void first_thread_gone(void) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, outlive, (void*)pthread_self()) == 0);
  pthread_exit(NULL);
}

RUN_SCENARIOS(SCENARIO(plain), SCENARIO(not_dumpable), SCENARIO(all_signals_blocked),
              SCENARIO(descriptors_used_up), SCENARIO(first_thread_gone))
