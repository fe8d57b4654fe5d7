// Lets other kinds update the job's epoll sets when they replace a file.
#pragma once

#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

// Adds `replacement` to every epoll set that watches `socket`, with the same number, events and
// data. The kernel drops the old watches when `socket` is closed.
Status copy_epoll_watches(const CaptureContext& capture, const FileStatus& socket, int replacement);

}  // namespace cr
