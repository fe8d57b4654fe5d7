#pragma once

#include "ckpt/sys/function_ref.h"

namespace cr {

// Runs `work` in a short-lived thread that has a large stack and a descriptor table of its own, and
// waits for it. So the job's threads never see a descriptor of ours, and a full table is no
// obstacle. Only the log is open there. Needs no allocator.
void run_aside(FunctionRef<void()> work);

}  // namespace cr
