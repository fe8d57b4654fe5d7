// A thread that was checkpointed inside a signal handler of its own has further frames to return
// through. Nothing lists them, so they are recognised on its stacks.
#pragma once

#include "restart/x86_64/lazy_binding.h"

namespace cr {

// The addresses of the ucontext_t in every frame that may enclose the one at `frame`. Some may be
// left over from handlers that have returned, with live variables among their bytes. So change only
// their fpregs pointer, whose value shows that nothing else has used its place.
Vector<uint64_t> find_outer_frames(uint64_t frame, StagedMemory memory);

}  // namespace cr
