// Gives each thread the runtime's thread-local variables. The job's own thread pointer leads to
// memory of an unknown layout, so a thread takes another one for as long as it is in the runtime.
#pragma once

#include "ckpt/base/function_ref.h"

namespace cr {

// Runs `work` with the block of thread `tid`, which is made if there is none. A child of vfork()
// gets a block on its stack instead, since its memory is its parent's.
void with_thread_block(int tid, FunctionRef<void()> work);

// For a thread that is about to exit. A checkpoint may still come first, so its block is reused
// only once the thread is gone.
void retire_own_thread_block();
// For a new thread, which may have the id of one that has exited.
void free_stale_thread_block();

// In the child of a fork: gives the caller the block of the thread that has forked, and frees all
// the others.
void inherit_thread_block(int forking_thread);

}  // namespace cr
