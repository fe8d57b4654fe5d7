// Translates CPU numbers in affinity calls. A program may remember the numbers of its CPUs, as
// OpenMP runtimes do when they bind threads. After a restart on other CPUs, the wrappers replace
// the old numbers with those of this run.
#pragma once

#include <pthread.h>

#include "ckpt/base/function_ref.h"
#include "ckpt/job/context.h"
#include "ckpt/sys/system_call.h"

namespace cr {

// After a restart: sets the table of old and new CPU numbers.
void set_cpu_moves(std::span<const MovedCpu> moves);

// Calls `use` with `cpus`, or with a translated copy if it names any old CPU.
long with_current_cpus(size_t size, const cpu_set_t* cpus,
                       FunctionRef<long(size_t, const cpu_set_t*)> use);

// Does the same for the CPU set in a new thread's attributes, which may be null.
int with_current_cpus(const pthread_attr_t* attributes,
                      FunctionRef<int(const pthread_attr_t*)> use);

// Makes a call of sched_setaffinity(), and returns the kernel's result.
long call_sched_setaffinity(const SystemCall& call);

}  // namespace cr
