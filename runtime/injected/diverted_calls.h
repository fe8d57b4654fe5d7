// Makes the system calls that the tracer has diverted to the runtime. This does for a traced
// program what the wrappers do for one with the preloaded runtime. supervisor/tracer/diversion.cc
// chooses the calls.
#pragma once

#include "ckpt/protocol/tracing.h"
#include "ckpt/sys/signals.h"

namespace cr {

// `mask` is the job's signal mask. All signals are blocked, so a call that may wait for long is
// left to the job's thread, by kRepeatCall.
Trap make_diverted_call(const SystemCall& call, SignalSet mask);

}  // namespace cr
