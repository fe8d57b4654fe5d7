// Small steps on processes that the supervisor, the keeper and the runtime share.
#pragma once

#include "ckpt/sys/containers.h"

namespace cr {

// Parents come before their children. The process itself is left out.
Vector<int> list_descendants(int pid);

// Lets the signal's default action happen to the caller, whose signals are all blocked.
void raise_with_default_action(int signal);

// The same for a signal that ends a process, without a core. Needs no allocator.
[[noreturn]] void end_by_signal(int signal);

}  // namespace cr
