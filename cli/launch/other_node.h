// With --requeue, sends a job that this node cannot resume back to Slurm's queue, and keeps it away
// from this node.
#pragma once

#include "cli/launch/step_log.h"

namespace cr {

// Says what it has done, or why not. A job is sent back at most five times.
// `node` is empty if this node is the one that has failed.
void requeue_for_another_node(const JobContext& context, const StepLog& steps, Text node);

// Slurm requeues a job whose node has died, but knows nothing of an agent that has. This counts
// towards the same five times.
void requeue_after_lost_node(const JobContext& context, const StepLog& steps);

}  // namespace cr
