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
int current_scheduling_priority(int tid);
String read_own_setting(
    Text name);  // The first line of a file in /proc/self; empty if it is missing.

// Converts the context's times once the caller is in another time namespace than their reader.
void follow_time_namespace(JobContext& context);

// Pairs each CPU that earlier runs had and that `cpus` lacks with one of `cpus`. Threads that were
// apart stay apart, as far as there are CPUs for that.
Vector<MovedCpu> plan_cpu_moves(const Inheritance& earlier, std::span<const uint32_t> cpus);

}  // namespace cr
