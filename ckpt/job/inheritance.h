// Reads the state that a run inherits from the process that started it: descriptors, limits, CPU
// affinity and scheduling. Also maps the CPUs of earlier runs to those of this run.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Descriptors with FD_CLOEXEC do not count as inherited. ckpt sets that flag on all of its own.
// This call also marks inherited files with F_SETSIG; see InheritedFile::mark and unused_pipes.h.
Inheritance capture_inheritance();

Vector<Limit> current_limits(int pid = 0);
Vector<uint32_t> allowed_cpus(int tid);  // A `tid` of 0 means the calling thread.
void allow_cpus(int tid, std::span<const uint32_t> cpus);
int current_nice(int tid);
int current_scheduling_priority(int tid);
// The first line of a file in /proc/self, or an empty string if the file is missing.
String read_own_setting(Text name);

// Adjusts the context's start time, if the caller is in a different time namespace from the process
// that read that time.
void follow_time_namespace(JobContext& context);

// Maps each CPU that earlier runs had, and that `cpus` lacks, to a CPU in `cpus`. Threads that were
// pinned to different CPUs stay on different CPUs, as long as there are enough.
Vector<MovedCpu> plan_cpu_moves(const Inheritance& earlier, std::span<const uint32_t> cpus);

}  // namespace cr
