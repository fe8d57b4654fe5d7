// ckpt try: finds out whether a job can be protected, and leaves its files as they were.
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "ckpt/job/option_values.h"
#include "cli/launch/container_line.h"
#include "cli/launch/enclosing_job.h"
#include "cli/launch/identity.h"
#include "cli/launch/image_choice.h"
#include "cli/launch/image_lock.h"
#include "cli/report/layout.h"
#include "cli/subcommand.h"
#include "cli/trial/job_script.h"
#include "cli/trial/trial_directory.h"
#include "cli/trial/trial_report.h"

namespace cr {
namespace {

constexpr int64_t kDefaultDuration = 10 * kSecond;
constexpr int64_t kShortestRetriedJob = 300 * kMillisecond;
constexpr SignalSet kInterruptions = signal_bit(SIGINT) | signal_bit(SIGTERM) | signal_bit(SIGHUP) |
                                     signal_bit(SIGQUIT) | signal_bit(SIGUSR1);
// The trial decides these itself. They still go into the job script.
constexpr Text kOverriddenOptions[] = {"image",      "stdout",     "stderr",  "every",
                                       "stop-after", "keep",       "requeue", "once",
                                       "fresh",      "no-journal", "log",     "exit-code"};

Vector<String> given_options(const Arguments& arguments, std::span<const Text> except) {
  Vector<String> words;
  for (const auto& [name, values] : arguments.values) {
    const OptionSpec* spec = find_option(name);
    if (spec == nullptr || std::ranges::count(except, name) != 0) continue;
    for (const std::string& value : values)
      words.push_back(spec->value_name.empty() ? cat("--", name) : cat("--", name, '=', value));
  }
  return words;
}

Result<int64_t> chosen_duration(const Arguments& arguments) {
  if (!arguments.has("for")) return kDefaultDuration;
  const std::optional<int64_t> duration = parse_duration(arguments.last("for"));
  if (duration.value_or(0) > 0) return *duration;
  return failure("--for: ", quote(arguments.last("for")),
                 " is not a duration; write for instance 30s or 5m");
}

struct Trial {
  RehearsalResult result;
  String report;
  bool is_all_put_back = false;
};

Result<Trial> run_trial(const Arguments& arguments, const JobContext& job, ClaimRenewer& claim,
                        int64_t duration, int interruption) {
  CR_ASSIGN(const JobContext context, begin_trial(job));
  const Text directory = directory_name(context.image);
  const String output = cat(directory, "/stdout");
  const String errors = cat(directory, "/stderr");
  Vector<String> line = given_options(arguments, kOverriddenOptions);
  line.insert(line.begin(), {"run", "--trial=1", "--every=never", cat("--image=", context.image),
                             cat("--stdout=", output), cat("--stderr=", errors)});
  line.emplace_back("--");
  line.insert(line.end(), job.origin.command.begin(), job.origin.command.end());

  // The job moves the offset of a file on its standard input, and a second trial starts again.
  const off_t input_offset = lseek(STDIN_FILENO, 0, SEEK_CUR);
  Trial trial{rehearse({line, context.image, duration, interruption}, claim)};
  lseek(STDIN_FILENO, input_offset, SEEK_SET);
  const String last_output = last_lines_of({output, errors});
  PutBack put_back = end_trial(job);
  if (!job.settings.shared.empty()) put_back.problems.emplace_back("those that --shared names");
  trial.is_all_put_back = put_back.problems.empty();
  trial.report = trial_report(trial.result, put_back, last_output, job.directory);
  return trial;
}

Result<int> try_and_report(const Arguments& arguments, JobContext context, int64_t duration) {
  CR_ASSIGN(const Fd interruption,
            checked_fd(sys(SYS_signalfd4, -1, &kInterruptions, sizeof kInterruptions, SFD_CLOEXEC),
                       "cannot make a descriptor for signals"));
  // The trial starts the job from its beginning, which would overwrite the files of the real job.
  CR_ASSIGN(const ImageLock lock, ImageLock::take(context.image));
  CR_ASSIGN(const Vector<String> images, list_images(context.image, context.settings.keep));
  if (!images.empty()) {
    return failure("the job has the image ", quote(images[0]),
                   ", whose files a trial would disturb; check that image with 'ckpt verify', or "
                   "try the job in another directory");
  }
  CR_TRY(finish_abandoned_trial(context));
  lock.lend_to(context);
  ClaimRenewer claim(context);
  for (const Text name : kOverriddenOptions) unsetenv(variable_for(name).c_str());
  CR_ASSIGN(Trial trial, run_trial(arguments, context, claim, duration, interruption.get()));
  if (const int64_t ran = trial.result.finished_after.value_or(0);
      ran >= kShortestRetriedJob && trial.is_all_put_back) {
    CR_ASSIGN(trial, run_trial(arguments, context, claim, ran / 3, interruption.get()));
  }
  CR_TRY(print(trial.report));
  if (!trial.result.obstacles.empty()) return kExitFailed;
  constexpr Text kNotForScripts[] = {"fresh"};
  CR_TRY(print(cat('\n', job_script(context, given_options(arguments, kNotForScripts)))));
  return 0;
}

// The work is done by a child in a session of its own. However this process is killed, that child
// ends the job and puts its files back.
Result<int> run_in_own_session(FunctionRef<Result<int>()> work) {
  const SignalSet awaited = kInterruptions | signal_bit(SIGCHLD);
  change_signal_mask(SIG_BLOCK, awaited | signal_bit(SIGPIPE));
  set_action(SIGCHLD, {});
  const int parent = getpid();
  const int child = fork();
  if (child < 0) return system_failure(-errno, "cannot start a process");
  if (child == 0) {
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    return getppid() == parent ? work() : kExitFailed;
  }
  for (int status = 0;;) {
    const long signal = sys(SYS_rt_sigtimedwait, &awaited, nullptr, nullptr, sizeof awaited);
    const bool is_ignored = signal == SIGHUP && get_action(SIGHUP).handler == kIgnoreHandler;
    if (signal > 0 && signal != SIGCHLD && !is_ignored) kill(child, SIGTERM);
    if (waitpid(child, &status, WNOHANG) == child)
      return WIFEXITED(status) ? WEXITSTATUS(status) : kExitFailed;
  }
}

Result<int> try_job(const Arguments& arguments) {
  if (const auto job = enclosing_job(); job && job->supervisor != 0)
    return failure("cannot try a job inside another job; start 'ckpt try' on its own");
  CR_ASSIGN(const int64_t duration, chosen_duration(arguments));
  Vector<String> command;
  for (const std::string& word : arguments.all("PROGRAM")) command.emplace_back(word);
  if (starts_container(command)) CR_TRY(trim_image_name(command));
  CR_ASSIGN(const String image, default_image(command));
  CR_ASSIGN(JobContext context, new_context(invocation_of(arguments), command, image));
  record_identity(context);
  return run_in_own_session([&] { return try_and_report(arguments, context, duration); });
}

}  // namespace

Subcommand try_command() {
  std::vector<Parameter> parameters =
      job_parameters({Parameter::Form::kRest, "PROGRAM", "The job's command line"});
  parameters.insert(parameters.begin(), {Parameter::Form::kValue, "for",
                                         "Run this long before saving (default: 10s)", "DURATION"});
  return {.name = "try",
          .summary = "Find out whether a job can be saved and resumed, and print a job script",
          .examples =
              "  ckpt try -- ./sim input.dat              the job's files are put back afterwards\n"
              "  srun ckpt try --for 5m -- ./sim          on a compute node, past the start-up\n",
          .parameters = std::move(parameters),
          .run = try_job};
}

}  // namespace cr
