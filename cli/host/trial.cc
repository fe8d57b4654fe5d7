#include "cli/host/trial.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/clock.h"
#include "cli/host/command_run.h"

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

// A command of the trial, which fails with its output if it does not do as expected.
class Step {
 public:
  Status start(const Vector<String>& words, Text input) {
    name_ = cat("`ckpt ", words[0], '`');
    return run_.start(words, c_strings(plain_environment()).data(), input);
  }

  int pid() const { return run_.pid(); }

  Status await_output(Text wanted) {
    const CommandRun::Event event = run_.await(wanted, kTimeout);
    return event == CommandRun::Event::kOutput ? Status() : explain(event);
  }

  Status await_exit(int wanted) {
    const CommandRun::Event event = run_.await({}, kTimeout);
    const bool is_right =
        event == CommandRun::Event::kEnd && run_.wait_status() == W_EXITCODE(wanted, 0);
    return is_right ? Status() : explain(event);
  }

 private:
  Error explain(CommandRun::Event event) const {
    return failure(name_, ' ',
                   event == CommandRun::Event::kEnd
                       ? run_.describe_end()
                       : cat("gave no answer in ", human_duration(kTimeout)),
                   run_.printed().empty() ? "" : ": ", trim(run_.printed()));
  }

  String name_;
  CommandRun run_;
};

Result<TrialTimes> try_with_image(const String& image, Text ids) {
  Step job;
  CR_TRY(
      job.start({"run", "--log", "quiet", "--image", image, "--", "/bin/sh", "-c", String(kScript)},
                "saved\n"));
  CR_TRY(job.await_output("ready\n"));

  const int64_t began = monotonic_now();
  Step save;
  CR_TRY(save.start({"save", "--exit", cat(job.pid())}, ""));
  CR_TRY(save.await_exit(0));
  CR_TRY(job.await_exit(kExitEvicted));

  const int64_t saved = monotonic_now();
  Step restart;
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
