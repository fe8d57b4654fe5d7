// A program may remember the numbers of its CPUs, as OpenMP's runtimes do when they bind threads.
// After a restart in another allocation, the wrappers turn those numbers into this run's.
#pragma once

#include <pthread.h>

#include "ckpt/job/context.h"
#include "ckpt/sys/function_ref.h"
#include "runtime/wrappers/system_call.h"

namespace cr {

void adopt_cpu_moves(std::span<const MovedCpu> moves);

// Calls `use` with the set itself, or with a translated copy.
long with_present_cpus(size_t size, const cpu_set_t* cpus,
                       FunctionRef<long(size_t, const cpu_set_t*)> use);

// The same for the attributes of a new thread, which may be null.
int with_present_cpus(const pthread_attr_t* attributes,
                      FunctionRef<int(const pthread_attr_t*)> use);

// Makes a call of sched_setaffinity(), and returns the kernel's result.
long call_sched_setaffinity(const SystemCall& call);

}  // namespace cr
