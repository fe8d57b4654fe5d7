// JobRecord is what `ckpt status` and --once know of a job: one small file for each image, in the
// hidden directory .ckpt-jobs beside the image. Only the holder of the image's lock changes it.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

enum class JobState : uint8_t { kRunning, kEvicted, kCrashed, kFailed, kFinished };
inline constexpr Text kJobStateNames[] = {"running", "evicted", "crashed", "failed", "finished"};

struct JobRecord {
  String image_name;  // Without its directory.
  // A run that is killed leaves kRunning here. The image's lock tells the difference.
  JobState state = JobState::kRunning;
  Vector<String> command;
  String task;  // See task_suffix().
  String scheduler_job;
  String host;
  uint32_t restart_count = 0;
  int64_t run_time = 0;    // Of all runs, until `written_at`.
  int64_t written_at = 0;  // CLOCK_REALTIME.
  String problem;          // The last error or warning.
  // The checksum in the image's header when the last run ended, or 0. With another checksum, the
  // image has been replaced by something that keeps no record.
  uint64_t image_checksum = 0;
  uint32_t keep = 1;  // The largest --keep of the job's runs.
  // The lines with this image that have finished, by hash_of_step(). The latest is last.
  Vector<uint64_t> finished_lines;
  bool once = false;  // One of those lines has had --once.
  // `ckpt clean` has left the record only for the sake of --once.
  bool is_cleaned = false;
  // One of the latest runs that were all killed before their first checkpoint has been undone.
  bool follows_undone_run = false;

  template <class V>
  void fields(V& v) {
    v(1, "image_name", image_name);
    v(2, "state", state);
    v(3, "command", command);
    v(4, "task", task);
    v(5, "scheduler_job", scheduler_job);
    v(6, "host", host);
    v(7, "restart_count", restart_count);
    v(8, "run_time", run_time);
    v(9, "written_at", written_at);
    v(10, "problem", problem);
    v(11, "image_checksum", image_checksum);
    v(12, "keep", keep);
    v(13, "finished_lines", finished_lines);
    v(14, "once", once);
    v(15, "is_cleaned", is_cleaned);
    v(16, "follows_undone_run", follows_undone_run);
  }
};

inline constexpr Text kRecordSuffix = ".job";
String record_path_of(const String& image);

// The directory in which `ckpt try` keeps the image and the journal of a trial of this job.
String trial_directory_of(const String& image);
// Where this user's trials leave displaced files, given a directory of records.
String displaced_by_trials(const String& records_directory);

// The error's code is ENOENT if there is no record, and EACCES if it is another user's.
Result<JobRecord> read_job_record(const String& path);

enum class Durability : uint8_t { kCached, kSynced };
// Replaces the record atomically.
Status write_job_record(const String& image, const JobRecord& record,
                        Durability durability = Durability::kCached);

Status make_records_directory(const String& directory);
void remove_records_directory_if_unused(const String& directory);

}  // namespace cr
