#pragma once

#include "restart/staging.h"

namespace cr {

// On a CPU that lays vector registers out differently, points each thread's signal frame at a
// converted copy of its state. The frame's own room on the stack may be too small for it.
Status adapt_frames(Staging& staging, const Restoration& restoration, const Process& process);

}  // namespace cr
