// A job that spans nodes keeps the addresses, ports and host names of its first run, since its
// processes have told them to each other. These functions translate at the job's system calls.
#pragma once

#include <sys/socket.h>

#include "ckpt/base/function_ref.h"
#include "runtime/core/job.h"

namespace cr {

inline bool has_job_addresses() {
  return job.membership.spans_nodes && job.membership.restart_count != 0 && !job.is_slurm_client;
}

// Calls bind() or connect() with the real address.
int with_real_address(int fd, const sockaddr* address, socklen_t size,
                      FunctionRef<int(const sockaddr*)> call);

// Translates an address that the kernel has stored. `room` is the size of the job's buffer.
void show_job_address(int fd, sockaddr* address, socklen_t room);

// Follows an ioctl() that has succeeded, and translates any addresses of interfaces in its result.
void show_job_interfaces(unsigned long request, void* argument);

}  // namespace cr
