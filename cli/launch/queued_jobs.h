// QueuedJobs tells whether a scheduler's job may run again, and would then need to know which of
// its lines have finished.
#pragma once

#include <set>

#include "ckpt/base/result.h"

namespace cr {

class QueuedJobs {
 public:
  // Jobs are named as scheduler_job() names them.
  void add(const String& job) { known_.insert(job); }
  // True for a job that was added, and for one that is in Slurm's queue, which is asked once.
  bool contains(const String& job);

 private:
  void ask_slurm();

  std::set<String> known_;
  std::set<String, std::less<>> slurm_ids_;
  bool has_asked_ = false;
  bool is_queue_unknown_ = false;
};

}  // namespace cr
