// Adapts the job's saved signal frames to the vector register layout of this host's CPU.
#pragma once

#include "restart/memory/staging.h"

namespace cr {

// If this CPU lays out vector registers differently, points each thread's signal frame at a
// converted copy of its state. The space in the frame itself may be too small for the new layout.
Status adapt_frames(Staging& staging, const RestoreContext& restore_context,
                    const Process& process);

}  // namespace cr
