// Records the state that only a stopped process itself can read.
#pragma once

#include "runtime/member/deferred_flags.h"
#include "runtime/stop/pause.h"

namespace cr {

// The result lacks the process's place in the tree, its descriptors and the contents of its memory,
// which the saver adds. `memory` is its /proc/PID/mem, and `deferred_flags` may be null.
Result<Process> describe_process(PausedProcess& paused, DeferredFlags* deferred_flags,
                                 const Inheritance& inherited, int memory);

}  // namespace cr
