// What a job needs from the batch system that runs it.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// After an eviction with --requeue: has Slurm queue the job again, unless it was cancelled or has
// been requeued already. Runs in the supervisor, or in the saver of a linked program.
Status requeue_after_eviction(const JobContext& context);

}  // namespace cr
