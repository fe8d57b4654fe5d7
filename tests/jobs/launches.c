/* Every way to start a program. What is started is this program again, as `launches report`, which
 * exits 0 if it is a member of the job and has the signal state that its starter wanted. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "scenario.h"

static char self[1024], command[1100];
static char* arguments[] = {self, "report", NULL};
static char* bare[] = {"LD_PRELOAD=/gone/libckpt.so libm.so.6", NULL};

/* The starter blocks USR1, ignores USR2 and leaves TERM alone. */
static void report(void) {
  sigset_t mask;
  struct sigaction action;
  const char* preloaded = getenv("LD_PRELOAD");
  EXPECT(dlsym(RTLD_DEFAULT, "ckpt_restart_count") && getenv("CKPT_JOB") && preloaded);
  EXPECT(!strstr(strstr(preloaded, "libckpt.so") + 1, "libckpt.so") && !strstr(preloaded, "gone"));
  EXPECT(!getenv("CKPT_UNBLOCK") && sigprocmask(SIG_BLOCK, NULL, &mask) == 0);
  EXPECT(!sigismember(&mask, SIGTERM) && !sigismember(&mask, SIGUSR2));
  EXPECT(sigismember(&mask, SIGUSR1) || getenv("PWD")); /* A shell clears the mask. */
  EXPECT(sigaction(SIGUSR2, NULL, &action) == 0 && action.sa_handler == SIG_IGN);
  _exit(0);
}

__attribute__((constructor)) static void report_if_asked(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "report") == 0) report();
}

static int status_of(pid_t child) {
  int status = -1;
  EXPECT(child > 0 && waitpid(child, &status, 0) == child);
  return status;
}

static void prepare(void) {
  sigset_t blocked;
  EXPECT(readlink("/proc/self/exe", self, sizeof self - 1) > 0 && clearenv() == 0);
  snprintf(command, sizeof command, "%s report", self);
  char directory[sizeof self + 8];
  snprintf(directory, sizeof directory, "/none:%.*s", (int)(strrchr(self, '/') - self), self);
  EXPECT(setenv("PATH", directory, 1) == 0);
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  signal(SIGUSR2, SIG_IGN);
}

static void execute(int form) {
  if (form == 0) execve(self, arguments, bare);
  if (form == 1) execv(self, arguments);
  if (form == 2) execvp("launches", arguments);
  if (form == 3) execvpe("launches", arguments, bare);
  if (form == 4) execl(self, self, "report", NULL);
  if (form == 5) execle(self, self, "report", NULL, bare);
  if (form == 6) execlp("launches", self, "report", NULL);
  if (form == 7) fexecve(open(self, O_PATH | O_CLOEXEC), arguments, bare);
  _exit(127);
}

static int execute_in_child(int form, bool share_memory) {
  const pid_t child = share_memory ? vfork() : fork();
  if (child == 0) execute(form);
  return status_of(child);
}

static void spawn_each_way(void) {
  pid_t child = 0;
  sigset_t mask;
  posix_spawnattr_t attributes;
  sigprocmask(SIG_BLOCK, NULL, &mask);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  EXPECT(posix_spawn(&child, self, NULL, &attributes, arguments, bare) == 0 && !status_of(child));
  EXPECT(posix_spawnp(&child, "launches", NULL, NULL, arguments, NULL) == 0 && !status_of(child));
  EXPECT(posix_spawn(&child, "/none", NULL, NULL, arguments, bare) == ENOENT);
  EXPECT(system(command) == 0 && pclose(popen(command, "r")) == 0);
}

static void every_form_with_a_cleared_environment(void) {
  prepare();
  declare_ready();
  for (bool last = false; !last;) {
    last = may_proceed();
    for (int form = 0; form < 8; form++) {
      EXPECT(execute_in_child(form, false) == 0 && execute_in_child(form, true) == 0);
    }
    spawn_each_way();
  }
}

static void failed_exec_changes_nothing(void) {
  sigset_t mask;
  prepare();
  close(creat("not-a-program", 0755));
  EXPECT(execv("/none", arguments) == -1 && errno == ENOENT);
  EXPECT(execv("not-a-program", arguments) == -1 && errno == ENOEXEC);
  EXPECT(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGTERM));
  await_checkpoints();
}

static void* run_for_ever(void* unused) {
  EXPECT(system("exec /bin/sleep 3600") == -2);
  return unused;
}

static void shell_commands_behave_as_in_libc(void) {
  char line[16];
  FILE* first = popen("read word; exit $word", "w");
  FILE* second = popen("read word; exit 4", "we");
  FILE* third = popen("echo text", "r");
  await_checkpoints();
  EXPECT(fcntl(fileno(first), F_GETFD) == 0 && fcntl(fileno(second), F_GETFD) == FD_CLOEXEC);
  /* With no newline, it reads to the end, which it would not see if another held its pipe. */
  EXPECT(fputs("3", first) >= 0 && pclose(first) == W_EXITCODE(3, 0));
  EXPECT(pclose(second) == W_EXITCODE(4, 0));
  EXPECT(fgets(line, sizeof line, third) && strcmp(line, "text\n") == 0 && pclose(third) == 0);
  EXPECT(popen("true", "rw") == NULL && errno == EINVAL);

  signal(SIGINT, SIG_DFL);
  EXPECT(system(NULL) != 0 && system("exit 5") == W_EXITCODE(5, 0));
  EXPECT(system("kill -INT $PPID; kill -INT $$") == SIGINT);
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, run_for_ever, NULL) == 0 && pthread_cancel(thread) == 0);
  EXPECT(pthread_join(thread, NULL) == 0 && wait(NULL) == -1 && errno == ECHILD);
  EXPECT(signal(SIGINT, SIG_DFL) == SIG_DFL);
}

/* Each sender has ended by the time that its signal is looked at. */
static void triggers_from_members_are_ordinary(void) {
  await_checkpoints();
  for (int form = 0; form < 3; form++) {
    int go[2];
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    EXPECT(pipe(go) == 0 && sigprocmask(SIG_BLOCK, &term, NULL) == 0);
    const pid_t target = fork();
    if (target == 0) _exit(read(go[0], &form, 1) + sigprocmask(SIG_UNBLOCK, &term, NULL));
    EXPECT(setpgid(target, target) == 0);
    const pid_t sender = fork();
    if (sender == 0 && form == 0) _exit(kill(target, SIGTERM));
    if (sender == 0 && form == 1) _exit(killpg(target, SIGTERM));
    if (sender == 0) _exit(sigqueue(target, SIGTERM, (union sigval){0}));
    EXPECT(status_of(sender) == 0 && write(go[1], "", 1) == 1 && status_of(target) == SIGTERM);
  }
}

RUN_SCENARIOS(SCENARIO(every_form_with_a_cleared_environment),
              SCENARIO(failed_exec_changes_nothing), SCENARIO(shell_commands_behave_as_in_libc),
              SCENARIO(triggers_from_members_are_ordinary))
