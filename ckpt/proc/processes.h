// Lists the descendants of a process, and lets a signal stop or end the caller. The supervisor, the
// keeper and the runtime share these functions.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Of the caller. Needs no allocator.
bool has_children();

// Parents come before their children. The process itself is left out.
Vector<int> list_descendants(int pid);

// Raises `signal` in the caller with its default action. All signals must be blocked, and are
// blocked again on return.
void raise_with_default_action(int signal);

// Ends the caller by `signal`, without a core dump. Needs no allocator.
[[noreturn]] void end_by_signal(int signal);

}  // namespace cr
