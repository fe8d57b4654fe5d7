#include "ckpt/state/kind/stopped_job.h"

#include <linux/sockios.h>

#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/sys/pages.h"

namespace cr {

Status guard_queues(CaptureContext& capture, std::span<const LiveFile> files,
                    FunctionRef<Status()> work) {
  bool is_needed = capture.agent != nullptr;  // Bytes may still arrive from other nodes.
  size_t queued = 0;
  for (const LiveFile& file : files) {
    const size_t bytes = unread_bytes(file.fd) + ioctl_count(file.fd, SIOCOUTQ);
    is_needed |= bytes > 0 || !S_ISSOCK(file.status.st_mode) || poll_for(file.fd, POLLIN);
    queued += bytes;
  }
  if (!is_needed) return work();
  // Check first that enough address space is free, because running out while a queue is empty would
  // end the job. The factor covers the growth of vectors and the arena's rounding.
  CR_TRY(Pages::map(kMiB + 4 * queued));
  return capture.job->run_guarded(work);
}

}  // namespace cr
