// Finds the signal frames of the job's own handlers. A thread that was checkpointed inside a
// handler must return through them later. Nothing lists these frames, so the thread's stacks are
// searched for them.
#pragma once

#include "restart/memory/x86_64/lazy_binding.h"

namespace cr {

// Returns the address of the ucontext_t in every frame that may enclose the one at `frame`. Some
// may be stale frames of handlers that have returned, with live variables among their bytes. So the
// caller may change only the fpregs pointer, whose value shows that nothing has overwritten it.
Vector<uint64_t> find_outer_frames(uint64_t frame, StagedMemory memory);

}  // namespace cr
