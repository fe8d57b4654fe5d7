// JobRecorder keeps the job's record up to date while this process holds the image's lock. A job
// does not depend on its record, so a failure to write one matters only with --once.
#pragma once

#include "cli/jobs/job_record.h"
#include "cli/launch/image_lock.h"
#include "supervisor/supervisor.h"

namespace cr {

class JobRecorder {
 public:
  // Reads the record of the earlier runs, and begins to listen for errors and warnings.
  JobRecorder(String image, const ImageLock& lock);
  JobRecorder(const JobRecorder&) = delete;
  JobRecorder& operator=(const JobRecorder&) = delete;
  ~JobRecorder();

  // Fails if there is a record that cannot be read.
  const Status& reading() const { return reading_; }
  const JobRecord& record() const { return record_; }
  bool has_finished(const JobContext& context) const;
  bool has_ended_badly(const JobContext& context) const;

  // For a line that is not run again.
  void note_skipped(const JobContext& context);
  void note_whether_undone(bool is_undone) { record_.follows_undone_run = is_undone; }
  void begin_run(const JobContext& context);
  // This may also come without begin_run().
  void note_failure(const JobContext& context, const Error& error);
  void end_run(const JobContext& context, const JobEnd& end);

 private:
  static void hear_problem(Text prefix, Text message);
  void describe(const JobContext& context);
  Status write(Durability durability = Durability::kCached);

  String image_;
  JobRecord record_;
  Status reading_;
  int owner_;                             // Forks of this process must leave the record alone.
  std::optional<int64_t> counted_until_;  // CLOCK_MONOTONIC, while the job runs.
  uint32_t restarts_before_ = 0;
  bool has_new_problem_ = false;
};

}  // namespace cr
