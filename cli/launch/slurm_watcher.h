// With --requeue, a child of the supervisor asks Slurm when the job will end, and evicts the job in
// time: early enough for a save before the time limit, and as soon as a grace time has begun. That
// is the time which Slurm leaves a job that it has chosen to preempt.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Starts that child, if the job runs under Slurm with --requeue and without --no-early-eviction. It
// ends with the caller.
void start_slurm_watcher(const JobContext& context);

}  // namespace cr
