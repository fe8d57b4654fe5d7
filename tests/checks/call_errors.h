// Which system calls the fault injection fails, and how.
#pragma once

#include "tracer.h"

namespace checks {

// The error that the kernel may give this call for want of memory, descriptors or a working disk.
// 0 for a call that does not fail when it is made correctly, such as getpid() or close().
int plausible_error(const Call& call);

// Its number, if the call has no such error.
std::string call_name(long number);

}  // namespace checks
