// Pauses one process for one attempt at a checkpoint. The pause begins with the program's `before`
// hooks, and ends when the threads are released or, in a restarted process, resumed.
#pragma once

#include "runtime/stop/saver_protocol.h"
#include "runtime/stop/spare_descriptors.h"
#include "runtime/stop/threads.h"

namespace cr {

struct PausedProcess {
  StoppedThread& self;
  ProcessSettings& settings;
  // The memory that ckpt uses outside the arena. Like the arena, it is left out of the image.
  // The first range is the stack on which `work` runs.
  Vector<Range> working_memory;
  SpareDescriptors* spare_descriptors = nullptr;  // Set once all threads have stopped.
};

// The caller holds the checkpoint lock. `work` runs on a large stack, may allocate, and stops the
// other threads itself. `called` says that the thread is inside a call of the API, in which case
// the hooks run with the caller's signal mask and not with all signals blocked. Returns the result
// of `work`, or kResumed in a process that was restarted from the image.
Outcome pause_process(ucontext_t& frame, bool called, FunctionRef<Outcome(PausedProcess&)> work);

}  // namespace cr
