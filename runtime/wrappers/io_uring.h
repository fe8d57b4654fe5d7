// An io_uring cannot be saved. Libraries that probe for one fall back to ordinary I/O on a kernel
// without it, so a job is shown such a kernel unless it has --io-uring.
#pragma once

#include "ckpt/sys/syscall.h"
#include "runtime/job.h"

#ifndef SYS_io_uring_setup
#define SYS_io_uring_setup 425
#endif

namespace cr {

inline bool is_io_uring_hidden() { return job.active && !job.membership.io_uring; }

}  // namespace cr
