// Lets a wrapper open files without touching the descriptor table of the job.
#pragma once

#include "ckpt/base/function_ref.h"

namespace cr {

// Runs `work` in a thread that has a large stack and an empty descriptor table, and waits for it.
// Closing a file in that thread drops none of the job's POSIX locks, and does not consume a write
// error that the job should get. On a kernel without close_range(), the table is a copy of the
// job's with a few numbers freed. If no thread can be started, `work` runs in the calling thread,
// with the job's table.
void run_with_empty_descriptor_table(FunctionRef<void()> work);

}  // namespace cr
