#include "cli/launch/job_recorder.h"

#include <sys/wait.h>
#include <unistd.h>

#include "ckpt/image/io/kept_images.h"
#include "ckpt/job/command_line.h"
#include "ckpt/job/option_values.h"
#include "cli/analysis/saved_job.h"
#include "cli/host/host_name.h"
#include "cli/jobs/job_status.h"
#include "cli/launch/identity.h"

namespace cr {
namespace {

// These bounds keep the record small.
constexpr size_t kMostFinishedLines = 10000;
constexpr size_t kMostCommandBytes = 1000;

JobRecorder* listener = nullptr;

Vector<String> shortened(const Vector<String>& command) {
  Vector<String> words;
  for (size_t room = kMostCommandBytes; words.size() < command.size();) {
    const String& word = command[words.size()];
    if (word.size() >= room) {
      words.push_back(cat(Text(word).substr(0, room), "..."));
      break;
    }
    words.push_back(word);
    room -= word.size() + 1;
  }
  return words;
}

}  // namespace

JobRecorder::JobRecorder(String image, const ImageLock& lock)
    : image_(std::move(image)), owner_(getpid()) {
  Result<JobRecord> earlier = read_job_record(record_path_of(image_));
  if (earlier.ok()) {
    record_ = std::move(*earlier);
  } else if (earlier.error().code != ENOENT) {
    reading_ = earlier.error();
  }
  if (earlier.ok() && record_.state == JobState::kRunning) {
    const int64_t saved_at = to_nanoseconds(status_of(image_).value_or({}).st_mtim);
    const int64_t last_seen = std::max(lock.left_behind_at().value_or(0), saved_at);
    record_.run_time += std::max<int64_t>(time_between(record_.written_at, last_seen), 0);
    record_.state = JobState::kCrashed;
  }
  record_.image_name = base_name(follow_symlinks(image_));
  restarts_before_ = record_.restart_count;
  listener = this;
  set_problem_listener(hear_problem);
}

JobRecorder::~JobRecorder() { set_problem_listener(nullptr); }

void JobRecorder::hear_problem(Text prefix, Text message) {
  if (getpid() != listener->owner_) return;
  const String problem = cat(prefix, message);
  listener->has_new_problem_ = true;
  if (std::exchange(listener->record_.problem, problem) != problem && listener->counted_until_)
    ignore(listener->write());
}

bool JobRecorder::has_finished(const JobContext& context) const {
  return std::ranges::count(record_.finished_lines, hash_of_step(context)) != 0;
}

bool JobRecorder::has_ended_badly(const JobContext& context) const {
  return (record_.state == JobState::kCrashed || record_.state == JobState::kFailed) &&
         record_.command == shortened(context.origin.command);
}

void JobRecorder::describe(const JobContext& context) {
  record_.command = shortened(context.origin.command);
  for (const Option& option : context.options) {
    if (option.name == kTaskIdentity) record_.task = option.value;
  }
  record_.scheduler_job = context.scheduler_job;
  record_.host = host_name();
  record_.is_cleaned = false;
}

Status JobRecorder::write(Durability durability) {
  const int64_t now = monotonic_now();
  if (counted_until_) record_.run_time += now - *std::exchange(counted_until_, now);
  record_.written_at = read_clock(CLOCK_REALTIME);
  Status written = write_job_record(image_, record_, durability);
  // Without a record, `ckpt status` goes by the image and the lock, which is better than a wrong
  // record. But the finished lines must not be forgotten.
  if (!written.ok() && record_.finished_lines.empty()) unlink(record_path_of(image_).c_str());
  return written;
}

void JobRecorder::note_skipped(const JobContext& context) {
  if (!record_.is_cleaned && (record_.once || !context.settings.once)) return;
  record_.is_cleaned = false;
  record_.once |= context.settings.once;
  ignore(write_job_record(image_, record_));
}

void JobRecorder::begin_run(const JobContext& context) {
  const bool starts_over = context.restart_count == 0;
  // A warning of an earlier run still concerns the job, but an error has been overcome.
  if (!has_new_problem_ && (starts_over || !record_.problem.starts_with(kWarningPrefix)))
    record_.problem.clear();
  if (starts_over) {
    record_.run_time = 0;
    record_.keep = 1;
    restarts_before_ = 0;
  }
  describe(context);
  record_.state = JobState::kRunning;
  record_.restart_count = context.restart_count;
  record_.keep = std::max(record_.keep, context.settings.keep);
  const bool had_finished = std::erase(record_.finished_lines, hash_of_step(context)) != 0;
  counted_until_ = monotonic_now();
  const Status written =
      write(had_finished && record_.once ? Durability::kSynced : Durability::kCached);
  if (!written.ok())
    log_info("'ckpt status' will know little of this job: ", written.error().message);
}

void JobRecorder::note_failure(const JobContext& context, const Error& error) {
  const uint64_t checksum = header_checksum_of(image_);
  const bool has_begun = counted_until_.has_value();
  // A mistake at the terminal has been seen, and concerns no job.
  if (context.scheduler_job.empty() && checksum == 0 && record_.command.empty()) return;
  if (record_.command.empty()) describe(context);
  if (!has_begun || checksum == record_.image_checksum) record_.restart_count = restarts_before_;
  record_.problem = error.message;
  record_.image_checksum = checksum;
  record_.is_cleaned = false;
  record_.state = error.exit_status == kExitWrongHost ? JobState::kEvicted : JobState::kFailed;
  // If the claim is lost, the record belongs to another run.
  if (check_claim(context).ok() && !error.message.starts_with(kLostClaimMessage)) ignore(write());
  counted_until_.reset();
}

void JobRecorder::end_run(const JobContext& context, const JobEnd& end) {
  const int status = end.wait_status;
  record_.image_checksum = header_checksum_of(image_);
  const auto explain = [&](const auto&... cause) {
    record_.problem = cat(cause..., record_.problem.empty() ? "" : "; ", record_.problem);
  };
  if (end.evicted) {
    record_.state = JobState::kEvicted;
  } else if (WIFSIGNALED(status)) {
    record_.state = JobState::kCrashed;
    explain("killed by ", signal_name(WTERMSIG(status)));
  } else if (status != 0) {
    record_.state = JobState::kFailed;
    explain("exit status ", WEXITSTATUS(status));
  } else {
    record_.state = JobState::kFinished;
    Vector<uint64_t>& lines = record_.finished_lines;
    if (lines.size() >= kMostFinishedLines) lines.erase(lines.begin());
    lines.push_back(hash_of_step(context));
    record_.once |= context.settings.once;
  }
  const bool must_last = context.settings.once && record_.state == JobState::kFinished;
  const Status written = write(must_last ? Durability::kSynced : Durability::kCached);
  counted_until_.reset();
  if (must_last && !written.ok()) {
    log_warning(written.error().message,
                ", so --once will run the line again; take it out of the job script");
  }
}

}  // namespace cr
