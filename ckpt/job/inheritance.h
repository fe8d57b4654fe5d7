// Reads what a run gets from its caller.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Lists the descriptors without FD_CLOEXEC, which ckpt sets on all of its own.
Inheritance capture_inheritance();

Vector<Limit> current_limits();
Vector<uint32_t> allowed_cpus(int tid);  // 0 is the calling thread.
void allow_cpus(int tid, std::span<const uint32_t> cpus);
int current_nice(int tid);

}  // namespace cr
