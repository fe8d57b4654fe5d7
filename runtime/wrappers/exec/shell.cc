// Reimplements system() and popen(). glibc's versions start the shell without passing through a
// wrapper, and use `environ`, which cannot be replaced safely while other threads run.
#include <paths.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "ckpt/sys/file.h"
#include "ckpt/sys/futex.h"
#include "runtime/wrappers/exec/start_program.h"
#include "runtime/wrappers/waits/retry.h"

// Cancellation cleanup that works without exceptions. Before glibc 2.34, these are null in a
// program that is not linked with libpthread.
extern "C" [[gnu::weak]] void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*),
                                                    void*);
extern "C" [[gnu::weak]] void _pthread_cleanup_pop(_pthread_cleanup_buffer*, int);

namespace cr {
namespace {

constexpr int kShellNotRun = W_EXITCODE(127, 0);
constexpr int kKeyboardSignals[] = {SIGINT, SIGQUIT};

// A command started by popen(). Each record takes a whole page, which is cheap next to a shell.
struct PipedCommand {
  PipedCommand* next;
  FILE* stream;
  int fd;
  ino_t pipe;  // Detects that the job has used fclose() and reused the descriptor number.
  pid_t pid;
};

CR_CLEARED_IN_CHILD Mutex shell_mutex;
int running_commands = 0;
struct sigaction keyboard_actions[std::size(kKeyboardSignals)];
PipedCommand* piped_commands = nullptr;

int start_shell(pid_t* pid, const char* command, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes) {
  const char* const arguments[] = {"sh", "-c", command, nullptr};
  return spawn(Lookup::kAsGiven, pid, _PATH_BSHELL, actions, attributes,
               const_cast<char* const*>(arguments), environ);
}

int await_status(pid_t pid) {
  int status = 0;
  while (waitpid(pid, &status, 0) != pid) {
    if (errno != EINTR) return -1;
  }
  return status;
}

// Ignores SIGINT and SIGQUIT, as system() must. Returns those that the job was not already
// ignoring.
SignalSet ignore_keyboard_signals() {
  const LockGuard locked(shell_mutex);
  struct sigaction ignore {};
  ignore.sa_handler = SIG_IGN;
  SignalSet not_ignored = 0;
  for (size_t i = 0; i < std::size(kKeyboardSignals); i++) {
    if (running_commands == 0) sigaction(kKeyboardSignals[i], &ignore, &keyboard_actions[i]);
    if (keyboard_actions[i].sa_handler != SIG_IGN) not_ignored |= signal_bit(kKeyboardSignals[i]);
  }
  running_commands++;
  return not_ignored;
}

void restore_keyboard_signals() {
  const LockGuard locked(shell_mutex);
  if (--running_commands > 0) return;
  for (size_t i = 0; i < std::size(kKeyboardSignals); i++) {
    sigaction(kKeyboardSignals[i], &keyboard_actions[i], nullptr);
  }
}

void abandon_command(void* pid) {
  sys(SYS_kill, *static_cast<pid_t*>(pid), SIGKILL);
  sys_retry(SYS_wait4, *static_cast<pid_t*>(pid), nullptr, 0, nullptr);
  restore_keyboard_signals();
}

int await_status_or_cancellation(pid_t pid) {
  if (_pthread_cleanup_push == nullptr) return await_status(pid);
  _pthread_cleanup_buffer cleanup;
  _pthread_cleanup_push(&cleanup, abandon_command, &pid);
  const int status = await_status(pid);
  _pthread_cleanup_pop(&cleanup, 0);
  return status;
}

int run_command(const char* command) {
  const sigset_t not_ignored = to_sigset(ignore_keyboard_signals());
  const SignalsBlocked blocked(signal_bit(SIGCHLD));
  const sigset_t mask = to_sigset(blocked.previous());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setsigdefault(&attributes, &not_ignored);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int error = start_shell(&pid, command, nullptr, &attributes);
  const int status = error == 0 ? await_status_or_cancellation(pid) : kShellNotRun;
  restore_keyboard_signals();
  if (error != 0) errno = error;
  return status;
}

ino_t inode_of(int fd) {
  FileStatus status{};
  sys(SYS_fstat, fd, &status);
  return status.st_ino;
}

// The new shell closes the pipes of earlier popen() calls, as POSIX requires.
int start_piped_shell(pid_t* pid, const char* command, int far_end, int its_number) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // Before glibc 2.29, a dup2 action onto the same number does not clear FD_CLOEXEC.
  if (far_end == its_number) sys(SYS_fcntl, far_end, F_SETFD, 0);
  int error = posix_spawn_file_actions_adddup2(&actions, far_end, its_number);
  for (const PipedCommand* other = piped_commands; other != nullptr; other = other->next) {
    if (error == 0 && other->fd != its_number && inode_of(other->fd) == other->pipe) {
      error = posix_spawn_file_actions_addclose(&actions, other->fd);
    }
  }
  if (error == 0) error = start_shell(pid, command, &actions, nullptr);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

FILE* open_piped_command(const char* command, bool reading, bool close_on_exec) {
  int ends[2];
  if (with_errno(sys(SYS_pipe2, ends, O_CLOEXEC)) != 0) return nullptr;
  Fd near_end(ends[reading ? 0 : 1]);
  const Fd far_end(ends[reading ? 1 : 0]);
  FILE* stream = fdopen(near_end.get(), reading ? "r" : "w");
  if (stream == nullptr) return nullptr;
  const int fd = near_end.release();

  const long page = map_anonymous(kPageSize);
  const LockGuard locked(shell_mutex);
  pid_t pid = 0;
  const int error = page < 0 ? ENOMEM
                             : start_piped_shell(&pid, command, far_end.get(),
                                                 reading ? STDOUT_FILENO : STDIN_FILENO);
  if (error != 0) {
    if (page >= 0) sys(SYS_munmap, page, kPageSize);
    std::fclose(stream);
    errno = error;
    return nullptr;
  }
  if (!close_on_exec) sys(SYS_fcntl, fd, F_SETFD, 0);
  piped_commands =
      new (pointer_to(page)) PipedCommand{piped_commands, stream, fd, inode_of(fd), pid};
  return stream;
}

// Returns the command's pid, or 0 if the stream did not come from open_piped_command().
pid_t forget_piped_command(const FILE* stream) {
  const LockGuard locked(shell_mutex);
  for (PipedCommand** link = &piped_commands; *link != nullptr; link = &(*link)->next) {
    if ((*link)->stream != stream) continue;
    PipedCommand* record = std::exchange(*link, (*link)->next);
    const pid_t pid = record->pid;
    sys(SYS_munmap, record, kPageSize);
    return pid;
  }
  return 0;
}

}  // namespace

}  // namespace cr

using namespace cr;

CR_WRAPPER int system(const char* command) {
  return job.active && command != nullptr ? run_command(command) : CR_NEXT(system)(command);
}

CR_WRAPPER FILE* popen(const char* command, const char* mode) {
  const Text letters = mode;
  const bool reading = letters.find('r') != Text::npos;
  const bool writing = letters.find('w') != Text::npos;
  if (!job.active || reading == writing || letters.find_first_not_of("rwe") != Text::npos) {
    return CR_NEXT(popen)(command, mode);
  }
  return open_piped_command(command, reading, letters.find('e') != Text::npos);
}

CR_WRAPPER int pclose(FILE* stream) {
  const pid_t pid = forget_piped_command(stream);
  if (pid == 0) return CR_NEXT(pclose)(stream);
  const bool flushed = std::fclose(stream) == 0;
  const int status = await_status(pid);
  return status == 0 && !flushed ? -1 : status;
}
