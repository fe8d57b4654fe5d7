// Copies the loader and its plan into the staging area, starts the job's threads inside the loader,
// and finally enters it.
#pragma once

#include "ckpt/state/snapshot/run_state.h"
#include "restart/memory/staging.h"
#include "restart/tree/restore_barrier.h"

namespace cr {

class PreparedLoader {
 public:
  // `barrier` is null for a process that resumes in place.
  static Result<PreparedLoader> prepare(Staging& staging, const Process& process, RunState state,
                                        const RestoreBarrier* barrier);

  // Starts the other threads, which wait in the loader. They share what the caller has at this
  // moment, such as its descriptor table.
  Status start_threads(const Inheritance& inherited);

  // Translates the saved id of a thread or of the process to its new id. Returns 0 if it is
  // unknown.
  int new_id(int saved_id) const;

  // The loader points /proc/PID/exe at this file, and closes the descriptor.
  void set_program(Fd program);

  [[noreturn]] void enter() const;

 private:
  PreparedLoader(const Process& process, const RestoreBarrier* barrier)
      : process_(&process), barrier_(barrier) {}
  uint64_t stack_top(size_t index) const;

  const Process* process_;
  const RestoreBarrier* barrier_;
  uint64_t code_ = 0;
  uint64_t stacks_ = 0;
  LoaderPlan* plan_ = nullptr;
  std::span<LoaderThread> threads_;  // The calling thread comes first.
  Vector<int> new_ids_;              // In the order of Process::threads.
};

}  // namespace cr
