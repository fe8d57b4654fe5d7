#include "cli/trial/rehearsal.h"

#include <sys/wait.h>
#include <unistd.h>

#include "ckpt/protocol/supervisor_link.h"
#include "cli/host/command_run.h"
#include "supervisor/kill_children.h"

namespace cr {
namespace {

using Event = CommandRun::Event;

constexpr int64_t kForEver = INT64_MAX;
constexpr int64_t kLongestGoingOn = 5 * kSecond;
constexpr Text kLinePrefix = "ckpt: ";

void add_once(Vector<String>& lines, Text line) {
  if (std::ranges::count(lines, line) == 0) lines.emplace_back(line);
}

// ckpt's messages are printable already, but a container's launcher writes to the same pipe.
String last_message(Text printed) {
  printed = trim(printed);
  const Text line = printed.substr(printed.rfind('\n') + 1);
  return line.starts_with(kLinePrefix) ? String(line.substr(kLinePrefix.size())) : printable(line);
}

class Rehearsal {
 public:
  Rehearsal(const RehearsalPlan& plan, ClaimRenewer& claim) : plan_(plan), claim_(claim) {}

  RehearsalResult run() {
    const Status passed = run_steps();
    for (CommandRun* run : {&first_, &second_}) end(*run);
    if (!passed.ok()) result_.obstacles.push_back(passed.error().message);
    for (const CommandRun* run : {&first_, &second_}) collect_warnings(run->printed());
    return std::move(result_);
  }

 private:
  Status run_steps() {
    const int64_t began = monotonic_now();
    write_log_line("", cat("running the job for ", human_duration(plan_.duration)));
    CR_TRY(first_.start(plan_.line, environ));
    CR_ASSIGN(const bool has_finished, let_run(first_, plan_.duration, "before its first save"));
    write_log_line("", has_finished ? "the job has finished" : "saving the job");
    const int64_t ran = monotonic_now() - began;
    CR_ASSIGN(const bool is_saved,
              has_finished ? false : save(first_, {}, "before its first save"));
    if (!is_saved) {
      result_.finished_after = ran;
      return failure("the job finished after ", human_duration(ran),
                     ", before it could be saved; try it on a larger input");
    }
    result_.save_time = monotonic_now() - began - ran;
    result_.image_size = status_of(plan_.image).value_or({}).st_size;

    const int64_t going_on = std::min(plan_.duration / 2, kLongestGoingOn);
    CR_TRY(let_run(first_, going_on, "after its save"));
    end(first_);
    write_log_line("", "resuming the job, as after a crash");
    CR_TRY(resume());
    CR_ASSIGN(const bool is_over, let_run(second_, going_on, "after its restart"));
    if (is_over) return {};
    write_log_line("", "evicting the job");
    return save(second_, "--exit", "after its restart");
  }

  Result<Event> await(CommandRun& run, Text wanted, int64_t timeout) {
    for (const int64_t start = monotonic_now();;) {
      CR_TRY(claim_.renew());
      const int64_t left = timeout - (monotonic_now() - start);
      const Event event = run.await(wanted, std::min(left, kSecond), plan_.interruption);
      result_.was_interrupted = event == Event::kInterruption;
      if (result_.was_interrupted) return failure("the trial was interrupted");
      if (event != Event::kTimeout || left <= kSecond) return event;
    }
  }

  Status check_end(const CommandRun& run, Text when) {
    if (run.wait_status() == 0) return {};
    const int code = WIFEXITED(run.wait_status()) ? WEXITSTATUS(run.wait_status()) : 0;
    const String message = last_message(run.printed());
    const bool is_refusal =
        code == kExitWrongHost || (code >= kExitFailed && code <= kExitNotFound);
    if (is_refusal && !message.empty() && !message.starts_with(kWarningPrefix) &&
        !message.starts_with("saved ") && !message.starts_with("resumed "))
      return failure(message);
    result_.has_job_failed = true;
    return failure("the job ", run.describe_end(), ' ', when);
  }

  // Returns true if the job has finished.
  Result<bool> let_run(CommandRun& run, int64_t duration, Text when) {
    CR_ASSIGN(const Event event, await(run, {}, duration));
    if (event == Event::kEnd) CR_TRY(check_end(run, when));
    return event == Event::kEnd;
  }

  // Returns false if the job has finished first.
  Result<bool> save(CommandRun& run, Text option, Text when) {
    CommandRun saver;
    Vector<String> words = {"save", "--timeout=never", cat(run.pid())};
    if (!option.empty()) words.emplace_back(option);
    CR_TRY(saver.start(words, environ, ""));
    CR_TRY(await(saver, {}, kForEver));
    if (saver.wait_status() == 0) return true;
    CR_ASSIGN(const bool has_finished, let_run(run, 0, when));
    if (has_finished) return false;
    return failure(last_message(saver.printed()));
  }

  Status resume() {
    const int64_t began = monotonic_now();
    CR_TRY(second_.start(plan_.line, environ));
    CR_ASSIGN(const Event event, await(second_, cat(kLinePrefix, "resumed "), kForEver));
    if (event == Event::kEnd) CR_TRY(check_end(second_, "in its restart"));
    if (event == Event::kEnd) return failure("the job has removed its own image, and started over");
    result_.restart_time = monotonic_now() - began;
    return {};
  }

  static void end(CommandRun& run) {
    run.kill();
    kill_children([](int /*pid*/) { return true; });
  }

  void collect_warnings(Text printed) {
    const String prefix = cat(kLinePrefix, kWarningPrefix);
    while (!printed.empty()) {
      Text line = take_until(printed, '\n');
      if (!line.starts_with(prefix)) continue;
      line.remove_prefix(prefix.size());
      const bool is_obstacle = line == warning_for(SupervisorQuery::Kind::kAsksForIoUring);
      add_once(is_obstacle ? result_.obstacles : result_.warnings, line);
    }
  }

  const RehearsalPlan& plan_;
  ClaimRenewer& claim_;
  CommandRun first_;
  CommandRun second_;
  RehearsalResult result_;
};

}  // namespace

RehearsalResult rehearse(const RehearsalPlan& plan, ClaimRenewer& claim) {
  return Rehearsal(plan, claim).run();
}

}  // namespace cr
