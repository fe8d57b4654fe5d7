// How a process with the injected runtime gets a new tracer after a restart.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// After a restart, has the new keeper trace all threads of this process. They must all be inside
// the control signal's handler.
Status resume_tracing();

// True if the job ended before the keeper could trace this process, which has outlived the leader.
bool has_resumed_without_tracer();

}  // namespace cr
