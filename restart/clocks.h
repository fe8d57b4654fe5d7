// Deadlines in the job's memory are on the old host's monotonic clock. On a host with less uptime
// they would be days away.
#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

bool clocks_are_behind(const Host& saved);

// Makes the clocks that are behind carry on from their saved values, in the calling process and its
// later children. The process must have one thread, and may enter a user namespace on the way.
Status enter_time_namespace(const Host& saved);

}  // namespace cr
