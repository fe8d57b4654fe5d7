// StepLog records which `ckpt run` lines of a scheduler's job have finished or have applied
// --fresh, so that a requeued batch script does not run a finished line again or discard its image
// a second time. It is a small sidecar file of the image, protected by the image's lock. A step
// here is one such line, and not a job step of Slurm's.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

class StepLog {
 public:
  static constexpr Text kFinished = "finished";
  static constexpr Text kStartedFresh = "started-fresh";

  explicit StepLog(const JobContext& context);

  static String path_of(const String& image);
  // The scheduler jobs, as scheduler_job() names them, that have lines in the log at `path`.
  // Returns nothing if there is no such log.
  static std::optional<Vector<String>> jobs_in(const String& path);

  const String& path() const { return path_; }
  // Outside a scheduler, has() is always false and add() does nothing.
  bool has(Text event) const;
  Status add(Text event) const;

 private:
  String line_for(Text event, Text job_number) const;

  String path_;
  String job_;
  // The jobs that an array task submits inherit its name, and differ only in Slurm's own number.
  String job_number_;
  uint64_t command_hash_;
};

}  // namespace cr
