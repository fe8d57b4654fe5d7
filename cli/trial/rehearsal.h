// Takes a job through a save, a crash, a restart and an eviction, with real `ckpt` commands.
#pragma once

#include "ckpt/job/claim.h"

namespace cr {

struct RehearsalPlan {
  Vector<String> line;    // The arguments of `ckpt run`.
  String image;           // The image that this line names.
  int64_t duration = 0;   // How long the job runs before its first save.
  int interruption = -1;  // A descriptor that becomes readable if the user gives up.
};

struct RehearsalResult {
  // What stood in the way. If there is nothing, the job can be protected.
  Vector<String> obstacles;
  Vector<String> warnings;
  bool has_job_failed = false;  // The job's own output may then say why.
  bool was_interrupted = false;
  // If the job finished before it could be saved, how long it had run.
  std::optional<int64_t> finished_after;
  std::optional<uint64_t> image_size;
  std::optional<int64_t> save_time;
  std::optional<int64_t> restart_time;
};

// No process of the job is left when this returns. The caller must be a subreaper with no other
// children. `claim` is renewed meanwhile.
RehearsalResult rehearse(const RehearsalPlan& plan, ClaimRenewer& claim);

}  // namespace cr
