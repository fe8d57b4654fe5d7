/* Processes that confine themselves in ways that a restart cannot give back. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/keyctl.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "host_needs.h"

static void install_filter(int call, unsigned action) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  EXPECT(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) == 0);
}

static void filter_before_exec(void) {
  if (!make_mark("filtered")) {
    await_checkpoints();
    return;
  }
  install_filter(SYS_syncfs, SECCOMP_RET_ERRNO | EPERM);
  EXPECT(rmdir("started") == 0);
  execl("/proc/self/exe", "confinement", "filter_before_exec", NULL);
  EXPECT(false);
}

static void fatal_filter(void) {
  install_filter(SYS_socket, SECCOMP_RET_KILL);
  await_checkpoints();
}

static void* unshare_and_wait(void* flags) {
  EXPECT(unshare(*(int*)flags) == 0);
  await_checkpoints();
  return NULL;
}

static void unshare_in_thread(int flags) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, unshare_and_wait, &flags) == 0);
  EXPECT(pthread_join(thread, NULL) == 0);
}

static void thread_with_own_directory(void) { unshare_in_thread(CLONE_FS); }
static void thread_with_own_descriptors(void) { unshare_in_thread(CLONE_FILES); }

static void user_namespace(void) {
  require_of_host(unshare(CLONE_NEWUSER) == 0);
  await_checkpoints();
}

/* These three need capabilities. */
static void uts_namespace(void) { unshare_in_thread(CLONE_NEWUTS); }

static void smaller_bounding_set(void) {
  EXPECT(prctl(PR_CAPBSET_DROP, 0) == 0);
  await_checkpoints();
}

static void other_group(void) {
  EXPECT(setgid(1) == 0);
  await_checkpoints();
}

static void session_keyring(void) {
  require_of_host(syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) >= 0);
  await_checkpoints();
}

static void cpu_time_limit(void) {
  EXPECT(setrlimit(RLIMIT_CPU, &(struct rlimit){1000, 1000}) == 0);
  await_checkpoints();
}

RUN_SCENARIOS(SCENARIO(filter_before_exec), SCENARIO(fatal_filter),
              SCENARIO(thread_with_own_directory), SCENARIO(thread_with_own_descriptors),
              SCENARIO(user_namespace), SCENARIO(uts_namespace), SCENARIO(smaller_bounding_set),
              SCENARIO(other_group), SCENARIO(session_keyring), SCENARIO(cpu_time_limit))
