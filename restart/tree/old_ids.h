// Creates processes and threads with their old ids: directly in a pid namespace of the job's own,
// and otherwise by pid cycling. Only one process may create a task at a time.
#pragma once

#include "ckpt/state/kind/restore_context.h"
#include "restart/ids/parked_threads.h"
#include "restart/ids/pid_cycling.h"
#include "restart/tree/creation_order.h"

namespace cr {

class OldIds {
 public:
  static Result<OldIds> create(const RestoreContext& restore_context);

  // These are for the keeper. It calls announce() before each creation, and finish() after the
  // last.
  Status sort(Vector<Creation>& creations, std::span<const PlannedFork> plan) const;
  void announce(const Creation& creation);
  Status finish();

  // Runs `work`, and keeps the worker threads that it may start from using the job's ids. An id is
  // freed only some time after its thread has ended.
  Status run_without_using_ids(FunctionRef<Status()> work) const;

  // Returns true in the child.
  Result<bool> fork_as(int id, int exit_signal);
  Status start_thread_as(int id, ParkedThreads& threads);

 private:
  int highest_id_ = 0;
  std::optional<PidCycler> cycler_;
  Fd claim_;
};

// The highest process, thread, group or session id in the job.
int highest_id(const Snapshot& snapshot);

}  // namespace cr
