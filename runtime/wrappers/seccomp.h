// Only root can read a seccomp filter back. So the runtime keeps a copy of each one that the job
// installs through libc, and installs the copies again after a restart.
#pragma once

#include "ckpt/sys/result.h"
#include "runtime/wrappers/system_call.h"

namespace cr {

// A filter with all that were installed before it. Threads share them as they do in the kernel.
struct SeccompFilter;

// Makes a call of seccomp() or prctl(PR_SET_SECCOMP), and returns the kernel's result.
long call_seccomp(const SystemCall& call);

// The calling thread's newest filter, or null. A new thread must be told its creator's.
const SeccompFilter* own_seccomp_filter();
void inherit_seccomp_filter(const SeccompFilter* filter);

int count_filters(const SeccompFilter* newest);
const SeccompFilter* newest_common_filter(const SeccompFilter* one, const SeccompFilter* other);

// Installs the filters that follow `installed`, up to `newest`. Needs no allocator, and returns the
// kernel's result.
long reinstall_filters(const SeccompFilter* installed, const SeccompFilter* newest,
                       bool in_all_threads);

}  // namespace cr
