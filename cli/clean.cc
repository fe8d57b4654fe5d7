// ckpt clean: removes what finished jobs have left. It removes no image, since any image can be
// resumed.
#include <unistd.h>

#include "ckpt/image/io/image_file.h"
#include "ckpt/image/io/kept_images.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/files/undo/displaced_files.h"
#include "ckpt/state/paths/ownership.h"
#include "ckpt/state/paths/path_utils.h"
#include "cli/jobs/job_search.h"
#include "cli/jobs/part_files.h"
#include "cli/launch/image_lock.h"
#include "cli/launch/queued_jobs.h"
#include "cli/launch/step_log.h"
#include "cli/report/layout.h"
#include "cli/subcommand.h"

namespace cr {
namespace {

bool is_unfinished(const JobStatus& job) { return job.record.state != JobState::kFinished; }

class Cleaner {
 public:
  explicit Cleaner(const Arguments& arguments)
      : is_dry_run_(arguments.has("dry-run")), forgets_all_(arguments.has("all")) {}

  Result<int> run(const std::vector<std::string>& paths) {
    const FoundJobs found = find_jobs(paths);
    is_complete_ = found.is_complete;
    note_unfinished(found.jobs);
    // A named image has neighbours, which may belong to the same array or script.
    std::set<std::string> directories;
    for (const std::string& path : paths) {
      if (!S_ISDIR(status_of(String(path)).value_or({}).st_mode))
        directories.emplace(directory_name(follow_symlinks(String(path))));
    }
    std::erase_if(directories,
                  [](const std::string& path) { return !status_of(String(path)).ok(); });
    if (!directories.empty()) {
      note_unfinished(
          find_jobs({directories.begin(), directories.end()}, SearchDepth::kDirectory).jobs);
    }
    for (const JobStatus& job : found.jobs) {
      if (job.has_image || job.record.state == JobState::kRunning) {
        (is_unfinished(job) ? unfinished_ : with_image_)++;
      } else if (is_unfinished(job) && !forgets_all_) {
        without_image_++;
      } else {
        clean(job.image);
      }
    }
    for (const String& image : found.former_images) clean(image);
    for (const String& directory : found.records_directories) {
      remove_displaced_files(displaced_by_trials(directory));
      if (!is_dry_run_) records_directories_.insert(directory);
    }
    for (const String& directory : records_directories_)
      remove_records_directory_if_unused(directory);
    CR_TRY(print(report()));
    return is_complete_ ? 0 : kExitFailed;
  }

 private:
  void note_unfinished(std::span<const JobStatus> jobs) {
    for (const JobStatus& job : jobs) {
      if (!is_unfinished(job)) continue;
      may_be_submitted_again_ = true;
      if (!job.record.scheduler_job.empty() &&
          (job.has_image || job.record.state == JobState::kRunning))
        queued_.add(job.record.scheduler_job);
    }
  }

  void fail(const Error& error) {
    log_error(error);
    is_complete_ = false;
  }

  void count(const String& path) {
    const Result<FileStatus> status = status_of(path, AT_SYMLINK_NOFOLLOW);
    if (!status.ok()) return;
    files_++;
    bytes_ += status->st_size;
    if (is_dry_run_) listing_ += cat("would remove ", printable(path), '\n');
  }

  void remove(const String& path) {
    if (!S_ISREG(status_of(path, AT_SYMLINK_NOFOLLOW).value_or({}).st_mode)) return;
    const auto before = std::pair(files_, bytes_);
    count(path);
    if (is_dry_run_ || unlink(path.c_str()) == 0) return;
    fail(system_failure(-errno, "cannot remove ", quote(path)));
    std::tie(files_, bytes_) = before;
  }

  void remove_displaced_files(const String& directory) {
    if (!S_ISDIR(status_of(directory, AT_SYMLINK_NOFOLLOW).value_or({}).st_mode)) return;
    for (const String& name : list_directory(directory).value_or({})) {
      if (DisplacedFiles::is_name_of_copy(name)) remove(join_path(directory, name));
    }
    if (!is_dry_run_) rmdir(directory.c_str());
  }

  void remove_remains_of_runs(const String& image) {
    const String partial = storage::temporary_name(image);
    // A save writes its header last.
    if (storage::begins_as_image(partial) || begins_with_zeros(partial)) remove(partial);
    for (const String& epoch : journal::list_epochs(journal::directory_of(image))) {
      for (const String& name : list_directory(epoch).value_or({})) count(join_path(epoch, name));
    }
    for (const String& part : list_part_files(image)) count(part);
    if (is_dry_run_) return;
    journal::remove_journal(image);
    remove_parts(image);
  }

  static bool begins_with_zeros(const String& path) {
    const Fd file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW).value_or({});
    Bytes start(sizeof(storage::Header));
    return read_at(file.get(), start, 0, path).ok() && start == Bytes(start.size());
  }

  void remove_step_log(const String& image) {
    const String path = StepLog::path_of(image);
    const std::optional<Vector<String>> jobs = StepLog::jobs_in(path);
    if (!jobs) return;
    if (std::ranges::any_of(*jobs, [&](const String& job) { return queued_.contains(job); })) {
      still_queued_++;
    } else {
      remove(path);
    }
  }

  void remove_record(const String& image, JobRecord record) {
    const bool is_needed = record.once && !record.finished_lines.empty();
    if (!is_needed || forgets_all_ ||
        !(may_be_submitted_again_ || queued_.contains(record.scheduler_job))) {
      remove(record_path_of(image));
      if (!is_dry_run_) records_directories_.insert(records_directory_of(image));
      forgotten_ += is_needed ? 1 : 0;
      return;
    }
    remembered_++;
    if (is_dry_run_ || std::exchange(record.is_cleaned, true)) return;
    if (const Status written = write_job_record(image, record, Durability::kSynced); !written.ok())
      fail(written.error());
  }

  // The lock keeps a new run out, and the job is looked at again under the lock.
  void clean(const String& image) {
    if (status_of(trial_directory_of(image)).ok())
      return log_warning("a trial of ", quote(image), " was killed; see 'ckpt status'");
    const Result<ImageLock> lock = is_dry_run_ ? ImageLock() : ImageLock::take(image);
    if (!lock.ok() && lock.error().code != EWOULDBLOCK) return fail(lock.error());
    Result<JobRecord> record = read_job_record(record_path_of(image));
    if (!record.ok() && record.error().code != ENOENT) return;
    if (!lock.ok() || status_of(image).ok() ||
        (record.ok() && record->state != JobState::kFinished && !forgets_all_)) {
      unfinished_++;
      return;
    }
    const size_t files_before = files_;
    remove_displaced_files(displaced_directory(image));
    remove_step_log(image);
    // Without a record, the image may only have been moved, and then needs its journal.
    if (record.ok()) {
      remove_remains_of_runs(image);
      remove_record(image, std::move(*record));
    }
    jobs_ += files_ != files_before ? 1 : 0;
  }

  String report() const {
    String out = cat(listing_, is_dry_run_ ? "Would remove " : "Removed ", human_size(bytes_),
                     " in ", counted(files_, "file"), " of ", counted(jobs_, "job"), ".\n");
    const auto note = [&](size_t number, Text what, Text why) {
      if (number != 0) out += cat(wrapped(cat(what, ' ', counted(number, "job"), why), "  "), '\n');
    };
    note(unfinished_, "Left", " running or with an image to resume.");
    note(with_image_, "Left",
         " that 'ckpt restart' has finished. To clean such a job, remove its image first.");
    note(without_image_, "Left",
         " that ended badly and without an image. --all removes such jobs too.");
    note(still_queued_, "Kept the step log of", ", since the scheduler may run the script again.");
    note(remembered_, "--once still knows",
         " as finished, so that you can submit the others again. --all forgets them.");
    note(forgotten_, is_dry_run_ ? "--once would forget" : "--once has forgotten",
         ", which would run again if submitted.");
    return out;
  }

  bool is_dry_run_;
  bool forgets_all_;
  bool is_complete_ = true;
  // The user may submit an array again for its unfinished tasks, and the others must not run then.
  bool may_be_submitted_again_ = false;
  QueuedJobs queued_;
  std::set<String> records_directories_;
  String listing_;
  uint64_t bytes_ = 0;
  size_t files_ = 0;
  // Numbers of jobs.
  size_t jobs_ = 0, unfinished_ = 0, with_image_ = 0, without_image_ = 0;
  size_t still_queued_ = 0, remembered_ = 0, forgotten_ = 0;
};

}  // namespace

Subcommand clean_command() {
  using Form = Parameter::Form;
  return {"clean",
          "Remove what finished jobs have left",
          "  ckpt clean --dry-run     list what would go, in and below this directory\n"
          "  ckpt clean\n",
          {{Form::kFlag, "dry-run", "Only list the files"},
           {Form::kFlag, "all",
            "Also remove ended jobs without an image, and never wait to forget --once"},
           {Form::kAnyNumber, "PATH", "Directories or images (default: .)"}},
          [](const Arguments& arguments) { return Cleaner(arguments).run(arguments.all("PATH")); }};
}

}  // namespace cr
