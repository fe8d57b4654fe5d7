// Copies the loader and its plan into the staging area, starts the job's threads inside the loader,
// and finally enters it.
#pragma once

#include "ckpt/state/snapshot/run_state.h"
#include "restart/ids/parked_threads.h"
#include "restart/memory/staging.h"
#include "restart/tree/restore_barrier.h"

namespace cr {

class PreparedLoader {
 public:
  // `barrier` is null for a process that resumes in place.
  static Result<PreparedLoader> prepare(Staging& staging, const Process& process, RunState state,
                                        const RestoreBarrier* barrier);

  // Sends the other threads into the loader, where they wait. They are those in `parked`, or new
  // ones if that is null.
  Status start_threads(const Inheritance& inherited, const ParkedThreads* parked);

  // Translates the saved id of a thread or of the process to its new id. Returns 0 if it is
  // unknown.
  int new_id(int saved_id) const;

  // The loader points /proc/PID/exe at this file, and closes the descriptor.
  void set_program(Fd program);

  [[noreturn]] void enter() const;

 private:
  explicit PreparedLoader(const Process& process) : process_(&process) {}
  uint64_t stack_top(size_t index) const;

  const Process* process_;
  uint64_t code_ = 0;
  uint64_t stacks_ = 0;
  LoaderPlan* plan_ = nullptr;
  std::span<LoaderThread> threads_;  // The calling thread comes first.
  Vector<int> new_ids_;              // In the order of Process::threads.
};

}  // namespace cr
