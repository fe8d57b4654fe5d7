// Deadlines in the job's memory are on the monotonic clocks of the host that it was saved on. A
// restart makes those clocks carry on from their saved values, in a time namespace.
#pragma once

#include "ckpt/state/restoration.h"

namespace cr {

// For the calling process, which must have one thread, and its later children. It may enter a user
// namespace on the way. Warns if the clocks step back, or further than time has really passed.
void continue_clocks(Restoration& restoration);

}  // namespace cr
