// Copies the loader into the window with its plan, starts the job's threads inside it, and enters
// it.
#pragma once

#include "ckpt/state/run_state.h"
#include "restart/crew.h"
#include "restart/staging.h"

namespace cr {

class LoaderCall {
 public:
  // `crew` is null for a process that resumes in place.
  static Result<LoaderCall> prepare(Staging& staging, const Process& process, RunState state,
                                    const Crew* crew);

  // The threads wait in the loader. They share what the caller has now, such as its descriptor
  // table.
  Status start_threads(const Inheritance& inherited);

  // The present id of a saved thread or of the process; 0 if there is none.
  int new_id(int saved_id) const;

  // The loader makes this descriptor the process's program, and closes it.
  void set_program(Fd program);

  [[noreturn]] void enter() const;

 private:
  LoaderCall(const Process& process, const Crew* crew) : process_(&process), crew_(crew) {}
  uint64_t stack_top(size_t index) const;

  const Process* process_;
  const Crew* crew_;
  uint64_t code_ = 0;
  uint64_t stacks_ = 0;
  LoaderPlan* plan_ = nullptr;
  std::span<LoaderThread> threads_;  // The caller's is first.
  Vector<int> new_ids_;              // In the order of the process's threads.
};

}  // namespace cr
