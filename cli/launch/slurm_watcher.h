// With --requeue, a child of the supervisor asks Slurm when the job will end, and evicts the job in
// time: early enough for a save before the time limit, and as soon as a grace time has begun.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Starts that child, if the job's options and scheduler call for it. It ends with the caller.
void start_slurm_watcher(const JobContext& context);

}  // namespace cr
