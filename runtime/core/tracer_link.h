// How a process with the injected runtime reaches the tracer; see ckpt/protocol/tracing.h.
#pragma once

#include "ckpt/protocol/tracing.h"

namespace cr {

// For a thread that the tracer does not stop at its system calls.
void trap_until_taken(Trap& trap);

// After a restart, has the new keeper trace all threads of this process. They must all be inside
// the control signal's handler.
Status resume_tracing();

// True if the job ended before the keeper could trace this process, which has outlived the leader.
bool has_resumed_without_tracer();

}  // namespace cr
