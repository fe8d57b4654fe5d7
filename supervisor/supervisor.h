// The supervisor is the process that the user started. It stays outside the job, and represents the
// job to the shell or the scheduler:
//
//   supervisor -> keeper -> leader -> the job's other processes
//
// The supervisor passes on signals and requests, mirrors the leader's stops, and takes the job with
// it if it is killed. The keeper adopts orphans: it is a subreaper, or the init of a pid namespace.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/job/context.h"

namespace cr {

struct JobEnd {
  int wait_status = 0;  // The leader's wait status.
  bool evicted = false;
  bool is_released = false;  // An attached job runs on without ckpt.
};

// The steps in which a first start and a restart differ.
struct JobStart {
  // Runs in the supervisor, and acts as fork() does: it returns 0 in the keeper.
  FunctionRef<Result<int>()> fork_keeper;
  // Runs in the keeper and returns the leader's pid. All signals are blocked, and `caller_mask` is
  // what the supervisor began with. It may close any descriptor in the processes that it creates;
  // the keeper's own are open until it returns.
  FunctionRef<Result<int>(SignalSet caller_mask)> start_leader;
  // Runs in both the supervisor and the keeper once the leader has started, for instance to free
  // what only the start has needed.
  std::optional<FunctionRef<void()>> after_start;
  // `start_leader` only names a process that is running already, and the keeper takes it over.
  bool attaches = false;
};

// Makes `ckpt save` recognise this process as a job. Requests from `ckpt save` stay pending until
// supervise() reads them.
void mark_as_job();

// Sets context.supervisor, unless the agent of a part has chosen it. Then starts the job and
// returns, in the supervisor, once it has ended. By then every descriptor but the log, the lock and
// the agent's has been closed, and all signals are blocked.
Result<JobEnd> supervise(JobContext& context, const JobStart& start);

// Ends the calling process as the job ended, with its exit code or by its signal. After an eviction
// with --requeue, it first requeues the job.
[[noreturn]] void exit_like_job(const JobEnd& end, const JobContext& context);

}  // namespace cr
