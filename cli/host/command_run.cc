#include "cli/host/command_run.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "ckpt/job/option_values.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

// A process that the command leaves behind may hold the pipe open, so the end is polled for too.
constexpr int64_t kPollInterval = 50 * kMillisecond;

}  // namespace

Status CommandRun::start(Vector<String> words, const char* const* environment,
                         std::optional<Text> input) {
  CR_ASSIGN(const String self, read_link("/proc/self/exe"));
  words.insert(words.begin(), self);
  Fd its_input;
  Fd its_output;
  if (input) {
    CR_TRY(open_pipe(its_input, input_));
    CR_TRY(write_all(input_.get(), bytes_of(*input), "a pipe"));
  }
  CR_TRY(open_pipe(output_, its_output));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input) posix_spawn_file_actions_adddup2(&actions, its_input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, its_output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, its_output.get(), STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawn(&pid_, self.c_str(), &actions, &attributes, c_strings(words).data(),
                                const_cast<char* const*>(environment));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return check(-error, "cannot start 'ckpt ", words[1], "'");
}

// Returns false if there is nothing to read.
bool CommandRun::read_output() {
  if (!output_.valid() || !wait_readable(output_.get(), 0)) return false;
  std::array<char, 4096> buffer{};
  const long size = sys_retry(SYS_read, output_.get(), buffer.data(), buffer.size());
  if (size > 0) printed_.append(buffer.data(), size);
  if (size <= 0) output_.close();
  return size > 0;
}

CommandRun::Event CommandRun::await(Text wanted, int64_t timeout, int interruption) {
  for (const int64_t start = monotonic_now();;) {
    if (pid_ != 0 && waitpid(pid_, &wait_status_, WNOHANG) != 0) pid_ = 0;
    while (read_output()) {
    }
    if (!wanted.empty() && printed_.find(wanted) != String::npos) return Event::kOutput;
    if (interruption >= 0 && wait_readable(interruption, 0)) return Event::kInterruption;
    if (pid_ == 0) return Event::kEnd;
    const int64_t left = timeout - (monotonic_now() - start);
    if (left <= 0) return Event::kTimeout;
    pollfd watched[] = {{output_.get(), POLLIN, 0}, {interruption, POLLIN, 0}};
    const timespec pause =
        to_timespec(std::min(left, output_.valid() ? kPollInterval : kMillisecond));
    ppoll(watched, std::size(watched), &pause, nullptr);
  }
}

void CommandRun::kill() {
  if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) waitpid(pid_, &wait_status_, 0);
  pid_ = 0;
  while (read_output()) {
  }
}

String CommandRun::describe_end() const {
  return WIFSIGNALED(wait_status_) ? cat("was killed by ", signal_name(WTERMSIG(wait_status_)))
                                   : cat("exited ", WEXITSTATUS(wait_status_));
}

}  // namespace cr
