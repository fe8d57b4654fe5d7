#include "cli/jobs/job_status.h"

#include <map>

#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/job/command_line.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/files/common/saved_file.h"
#include "cli/analysis/saved_job.h"
#include "cli/jobs/lock_holder.h"
#include "cli/jobs/part_files.h"

namespace cr {
namespace {

// A file server dates files by its own clock, which touching a directory there reveals.
int64_t read_file_clock(const String& image) {
  static std::map<String, int64_t> offsets;
  const auto [entry, is_new] = offsets.try_emplace(records_directory_of(image), 0);
  const String& directory = entry->first;
  if (is_new && utimensat(AT_FDCWD, directory.c_str(), nullptr, 0) == 0) {
    if (const Result<FileStatus> status = status_of(directory); status.ok())
      entry->second = to_nanoseconds(status->st_mtim) - read_clock(CLOCK_REALTIME);
  }
  return read_clock(CLOCK_REALTIME) + entry->second;
}

Result<storage::Header> read_header_of(const String& image) {
  CR_ASSIGN(const Fd file, open_file(image, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  return storage::read_header(file.get(), image, storage::simd_ops_for_this_cpu());
}

// For an image that a linked program or an older ckpt has written, or that was copied here.
Result<JobRecord> make_record_from_image(const String& path) {
  CR_ASSIGN(const SavedJob job, SavedJob::open(std::string(path)));
  const JobContext& context = job.snapshot.context;
  JobRecord record{.state = JobState::kEvicted,
                   .command = context.origin.command,
                   .scheduler_job = context.scheduler_job,
                   .host = job.snapshot.host.name,
                   .restart_count = context.restart_count,
                   .run_time = time_between(context.run_started, job.snapshot.host.monotonic),
                   .written_at = job.snapshot.host.realtime};
  for (const Option& option : context.options) {
    if (option.name == kTaskIdentity) record.task = option.value;
  }
  if (std::ranges::any_of(journal::list_epochs(journal::directory_of(path)), journal::is_in_use)) {
    record.state = JobState::kRunning;
  } else if (!saved_files_of(job.snapshot).journal.evicted) {
    record.state = JobState::kCrashed;
    record.problem = "the job went on after this checkpoint, and has left no record of its end";
  }
  return record;
}

void add_time_until(JobRecord& record, int64_t end) {
  record.run_time += std::max<int64_t>(time_between(record.written_at, end), 0);
}

class StatusFinder {
 public:
  explicit StatusFinder(JobTraces traces) : traces_(std::move(traces)), status_{traces_.image} {}

  std::optional<JobStatus> run() {
    read_lock();
    read_image_header();
    if (!choose_record()) return std::nullopt;
    JobRecord& record = status_.record;
    if (is_alive()) {
      note_life();
    } else if (has_record_ && record.state == JobState::kRunning) {
      note_crash();
    }
    // A trial keeps no record of its own, and leaves its lock behind if it is killed.
    if (holder_ && status_of(trial_directory_of(traces_.image)).ok()) {
      record.problem = is_alive() ? "this is a trial"
                                  : "a trial was killed; 'ckpt try' or 'ckpt run' with the same "
                                    "line puts its files back";
    }
    if (record.state != JobState::kRunning) note_loss_of_image();
    return std::move(status_);
  }

 private:
  bool is_alive() const { return holder_ && holder_->is_alive; }

  void read_lock() {
    std::optional<JobRecord>& record = traces_.record;
    const auto seems_to_run = [&] { return record && record->state == JobState::kRunning; };
    // A run takes its lock before it writes its record, and releases it after its last record. So
    // the record is read again if the lock is gone, in case that run has just ended.
    while (traces_.has_lock || seems_to_run()) {
      holder_ = find_lock_holder(lock_path_of(traces_.image),
                                 [&] { return read_file_clock(traces_.image); });
      if (is_alive() || !seems_to_run()) return;
      Result<JobRecord> again = read_job_record(record_path_of(traces_.image));
      if (!again.ok() || again->written_at == record->written_at) return;
      record = std::move(*again);
      traces_.has_image = true;
    }
  }

  void read_image_header() {
    const uint32_t keep = traces_.record ? traces_.record->keep : 1;
    // The listing may be older than the record.
    const bool expects_image = traces_.record && traces_.record->image_checksum != 0;
    if (!traces_.has_image && !expects_image && keep == 1) return;
    for (uint32_t age = 0; age < keep && !status_.checkpoint; age++) {
      const Result<storage::Header> header =
          read_header_of(storage::kept_image_path(traces_.image, age));
      if (!header.ok() && header.error().code == ENOENT) continue;
      status_.has_image = true;
      if (header.ok()) status_.checkpoint = {header->file_mtime, storage::end_of_image(*header)};
      if (header.ok() &&
          (header->required_features & feature_bit(storage::Feature::kSeveralNodes)) != 0) {
        for (const String& part : list_part_files(traces_.image))
          status_.checkpoint->size += status_of(part).value_or({}).st_size;
      }
      if (header.ok() && age == 0) checksum_ = header->checksum;
      if (!header.ok() && !damage_) damage_ = header.error();
    }
  }

  // Returns false if there is no job.
  bool choose_record() {
    const std::optional<JobRecord>& found = traces_.record;
    has_record_ = found && (found->state == JobState::kRunning || checksum_ == 0 ||
                            checksum_ == found->image_checksum);
    if (has_record_) {
      status_.record = std::move(*traces_.record);
      return true;
    }
    status_.record = {.state = JobState::kCrashed, .host = holder_ ? holder_->claim.host : ""};
    if (checksum_ != 0) {
      Result<JobRecord> made = make_record_from_image(traces_.image);
      if (made.ok()) status_.record = std::move(*made);
      if (!made.ok()) damage_ = made.error();
      if (!made.ok()) status_.checkpoint.reset();
      return true;
    }
    // Other programs name their files *.ckpt too.
    return holder_ || (damage_ && (traces_.is_named || storage::begins_as_image(traces_.image)));
  }

  void note_life() {
    JobRecord& record = status_.record;
    if (std::exchange(record.state, JobState::kRunning) == JobState::kRunning && has_record_)
      add_time_until(record, read_clock(CLOCK_REALTIME));
    if (!has_record_) record.problem.clear();
    if (holder_->claim.pid != 0) record.host = holder_->claim.host;
    record.is_cleaned = false;
    if (holder_->silent_for > kClaimRenewalPeriod * 3 / 2)
      record.problem = cat("no sign of life for ", human_duration(holder_->silent_for));
  }

  void note_crash() {
    JobRecord& record = status_.record;
    record.state = JobState::kCrashed;
    add_time_until(record, std::max(holder_ ? holder_->renewed_at : 0,
                                    status_.checkpoint ? status_.checkpoint->time : 0));
    if (!record.problem.empty()) return;
    record.problem = holder_ && holder_->silent_for != 0
                         ? cat("no sign of life for ", human_duration(holder_->silent_for))
                         : String("the job was killed");
  }

  void note_loss_of_image() {
    JobRecord& record = status_.record;
    if (damage_ && record.state != JobState::kFinished) {
      record.problem = damage_->message;
      if (!status_.checkpoint) record.state = JobState::kFailed;
    } else if (!status_.has_image && record.state == JobState::kEvicted) {
      record.state = JobState::kFailed;
      record.problem = "the image has been removed, so the job would start over";
    }
  }

  JobTraces traces_;
  JobStatus status_;
  std::optional<LockHolder> holder_;
  std::optional<Error> damage_;
  uint64_t checksum_ = 0;
  bool has_record_ = false;
};

}  // namespace

std::optional<JobStatus> find_status(JobTraces traces) {
  return StatusFinder(std::move(traces)).run();
}

uint64_t header_checksum_of(const String& image) {
  return read_header_of(image).value_or({}).checksum;
}

}  // namespace cr
