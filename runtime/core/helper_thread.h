// Runs ckpt's own work beside the job's threads, out of their sight.
#pragma once

#include "ckpt/base/function_ref.h"

namespace cr {

// Runs `work` in a short-lived thread that has a large stack and a descriptor table of its own, and
// waits for it. The job's threads never see a descriptor that `work` opens, and a full table is no
// obstacle, since the helper closes its copies of the lowest descriptors. The descriptor for ckpt's
// messages stays open. Needs no allocator. If no thread can be started, `work` runs in the calling
// thread instead, with that thread's stack and descriptor table.
void run_in_helper_thread(FunctionRef<void()> work);

}  // namespace cr
