// What a job needs from the batch system that runs it.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Such as "Slurm job 1234_5". The same after a requeue, and empty outside a scheduler.
String scheduler_job(Environment environment);

// What tells this process from others that run the same line in the same directory, such as
// "-task5-rank2". May be empty.
String task_suffix(Environment environment);

// The variables that requeue_after_eviction() needs.
Vector<String> slurm_environment(Environment environment);

// As Slurm's commands take it. An array task's SLURM_JOB_ID may stand for the whole array.
String slurm_job_id(Environment environment);

enum class RequeueDecision : uint8_t { kRequeue, kRequeuedAlready, kCancelled, kUnknown };

// From the output of `scontrol show job`, with times in seconds, and the partition's GraceTime.
RequeueDecision decide_requeue(Text description, uint64_t restart_count, uint64_t grace_time);

// After an eviction with --requeue: has Slurm queue the job again, unless it was cancelled or has
// been requeued already. Runs in the supervisor, or in the saver of a linked program.
Status requeue_after_eviction(const JobContext& context);

}  // namespace cr
