// What other kinds need of the job's epoll sets.
#pragma once

#include "ckpt/state/capture.h"

namespace cr {

// Makes every set that watches `socket` watch `replacement` in the same way. The old watches end
// when the socket is closed.
Status copy_epoll_watches(const Capture& capture, const FileStatus& socket, int replacement);

}  // namespace cr
