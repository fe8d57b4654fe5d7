// Identifies a job within its batch scheduler, and requeues it under Slurm.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// A name for the scheduler's job, such as "Slurm job 1234_5". It stays the same after a requeue,
// and is empty outside a scheduler.
String scheduler_job(Environment environment);

// A suffix such as "-task5-rank2", which tells this process from others that run the same command
// line in the same directory. It may be empty.
String task_suffix(Environment environment);

// Whether srun has started this process, as against a batch script.
bool is_slurm_step(Environment environment);

bool is_slurm_client(Text program_name);

// The variables that requeue_after_eviction() needs.
Vector<String> slurm_environment(Environment environment);

// The job's id in the form that Slurm's commands take. For an array task that is like 1234_5,
// because its SLURM_JOB_ID may stand for the whole array.
String slurm_job_id(Environment environment);

// kRequeuedAlready means that Slurm has queued the job again before this decision. kUnknown means
// that scontrol shows no state.
enum class RequeueDecision : uint8_t { kRequeue, kRequeuedAlready, kCancelled, kUnknown };

// Decides whether to requeue a job. The text `description` is the output of `scontrol show job`,
// with times in seconds, and `grace_time` is the partition's GraceTime, in seconds. `restart_count`
// is Slurm's own count, from this run's SLURM_RESTART_COUNT.
RequeueDecision decide_requeue(Text description, uint64_t restart_count, uint64_t grace_time);

// After an eviction with --requeue: has Slurm queue the job again, unless it was cancelled or has
// been requeued already. Runs in the supervisor, or in the saver of a linked program.
Status requeue_after_eviction(const JobContext& context);

}  // namespace cr
