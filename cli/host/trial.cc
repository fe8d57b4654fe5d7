#include "cli/host/trial.h"

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr int64_t kTimeout = 30 * kSecond;
// Only a job that has resumed can print the first word, which it read before its eviction.
constexpr Text kScript = R"(read first; echo ready; read second; echo "$first $second")";

// Drops most variables. With the user's CKPT_ and scheduler variables, the trial would count as a
// step of the user's job.
Vector<String> plain_environment() {
  Vector<String> kept;
  for (char** entry = environ; *entry != nullptr; entry++) {
    for (const Text name : {"PATH=", "LD_", "CKPT_FORCE=", "ASAN_OPTIONS="}) {
      if (Text(*entry).starts_with(name)) kept.emplace_back(*entry);
    }
  }
  return kept;
}

// One run of the ckpt command, with pipes for its standard streams. The destructor kills the
// process if it is still running.
class CommandRun {
 public:
  CommandRun() = default;
  CommandRun(const CommandRun&) = delete;
  CommandRun& operator=(const CommandRun&) = delete;
  ~CommandRun() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  Status start(Vector<String> words, Text input) {
    CR_ASSIGN(const String self, read_link("/proc/self/exe"));
    name_ = cat("`ckpt ", words[0], '`');
    words.insert(words.begin(), self);
    Fd its_input;
    Fd its_output;
    CR_TRY(make_pipe(its_input, input_));
    CR_TRY(make_pipe(output_, its_output));
    CR_TRY(write_all(input_.get(), bytes_of(input), "a pipe"));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, its_input.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, its_output.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, its_output.get(), STDERR_FILENO);
    Vector<String> environment = plain_environment();
    const int error = posix_spawn(&pid_, self.c_str(), &actions, nullptr, c_strings(words).data(),
                                  c_strings(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    return check(-error, "cannot start ", name_);
  }

  int pid() const { return pid_; }

  Status await_output(Text wanted) {
    while (printed_.find(wanted) == String::npos) {
      CR_ASSIGN(const bool more, read_more());
      if (!more) return failure_with_output("ended early");
    }
    return {};
  }

  Status await_exit(int wanted) {
    for (bool more = true; more;) {
      CR_ASSIGN(more, read_more());
    }
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    if (WIFSIGNALED(status))
      return failure_with_output(cat("was killed by signal ", WTERMSIG(status)));
    if (WEXITSTATUS(status) != wanted)
      return failure_with_output(cat("exited ", WEXITSTATUS(status)));
    return {};
  }

 private:
  static Status make_pipe(Fd& reading, Fd& writing) {
    std::array<int, 2> ends{};
    CR_TRY(check(sys(SYS_pipe2, ends.data(), O_CLOEXEC), "cannot make a pipe"));
    reading = Fd(ends[0]);
    writing = Fd(ends[1]);
    return {};
  }

  Result<bool> read_more() {
    pollfd wait{output_.get(), POLLIN, 0};
    if (sys_retry(SYS_poll, &wait, 1, kTimeout / kMillisecond) == 0) {
      return failure_with_output(cat("gave no answer in ", human_duration(kTimeout)));
    }
    std::array<char, 1024> buffer{};
    const long size = sys_retry(SYS_read, output_.get(), buffer.data(), buffer.size());
    if (size > 0) printed_.append(buffer.data(), size);
    return size > 0;
  }

  Error failure_with_output(Text what) const {
    return failure(name_, ' ', what, printed_.empty() ? "" : ": ", trim(printed_));
  }

  String name_;
  int pid_ = 0;
  Fd input_;
  Fd output_;
  String printed_;
};

Result<TrialTimes> try_with_image(const String& image, Text ids) {
  CommandRun job;
  CR_TRY(
      job.start({"run", "--log", "quiet", "--image", image, "--", "/bin/sh", "-c", String(kScript)},
                "saved\n"));
  CR_TRY(job.await_output("ready\n"));

  const int64_t began = monotonic_now();
  CommandRun save;
  CR_TRY(save.start({"save", "--exit", cat(job.pid())}, ""));
  CR_TRY(save.await_exit(0));
  CR_TRY(job.await_exit(kExitEvicted));

  const int64_t saved = monotonic_now();
  CommandRun restart;
  CR_TRY(restart.start({"restart", "--log", "quiet", "--ids", String(ids), image}, "resumed\n"));
  CR_TRY(restart.await_output("saved resumed\n"));
  CR_TRY(restart.await_exit(0));
  return TrialTimes{saved - began, monotonic_now() - saved};
}

}  // namespace

Result<TrialTimes> try_restart(Text ids) {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  String directory = cat(error ? "/tmp" : parent.c_str(), "/ckpt-doctor-XXXXXX");
  if (mkdtemp(directory.data()) == nullptr) {
    return system_failure(-errno, "cannot make a directory in ", quote(directory_name(directory)),
                          " (set TMPDIR to use another)");
  }
  const AtScopeExit clean_up([&] { std::filesystem::remove_all(directory.c_str(), error); });
  return try_with_image(directory + "/trial.ckpt", ids);
}

}  // namespace cr
