// One process's part in one attempt at a checkpoint: from its hooks to its release, or to its
// restart.
#pragma once

#include "runtime/protocol.h"
#include "runtime/skim.h"
#include "runtime/threads.h"

namespace cr {

struct Pause {
  StoppedThread& self;
  ProcessHabits& habits;
  Vector<Range> working_memory;  // Beside the arena; none of it is the job's.
  Skim* skim = nullptr;          // Set if the mappings may be skimmed.
};

// The caller has the turn. `work` runs on a large stack with the arena at hand, and stops the other
// threads itself. `called` says that the thread is inside the API.
Outcome pause_process(ucontext_t& frame, bool called, FunctionRef<Outcome(Pause&)> work);

// How long to wait for threads and processes that do not stop, on the nth attempt in a row. A
// straggler may be waiting for one that has stopped, so early attempts give up soon and let all run
// again.
int64_t patience_for_attempt(unsigned attempt);

}  // namespace cr
