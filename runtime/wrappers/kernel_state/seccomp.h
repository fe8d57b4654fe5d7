// Keeps a copy of each seccomp filter that the job installs through libc, and installs the copies
// again after a restart. Only root could read a filter back from the kernel. A filter with
// SECCOMP_FILTER_FLAG_NEW_LISTENER is not copied, and a filter without a copy makes checkpoints
// fail.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/sys/system_call.h"

namespace cr {

// A filter, linked to the filters installed before it. Threads share these lists as they do in the
// kernel.
struct SeccompFilter;

// Makes a call of seccomp() or prctl(PR_SET_SECCOMP), and returns the kernel's result.
long call_seccomp(const SystemCall& call);

// Returns the calling thread's newest filter, or null. A new thread must pass its creator's newest
// filter to inherit_seccomp_filter().
const SeccompFilter* own_seccomp_filter();
void inherit_seccomp_filter(const SeccompFilter* filter);

int count_filters(const SeccompFilter* newest);
// Returns the newest of the first `count` filters.
const SeccompFilter* first_filters(const SeccompFilter* newest, int count);
const SeccompFilter* newest_common_filter(const SeccompFilter* one, const SeccompFilter* other);

// Installs the filters that follow `installed`, up to `newest`. Needs no allocator, and returns the
// kernel's result.
long reinstall_filters(const SeccompFilter* installed, const SeccompFilter* newest,
                       bool in_all_threads);

}  // namespace cr
