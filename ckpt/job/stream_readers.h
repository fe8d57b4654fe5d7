// --stdout and --stderr may name a FIFO, which cannot be opened until it has a reader.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// Waits for the readers, with all signals blocked. Returns 0, or the signal that has called the
// start off. Each FIFO stays open until the caller's next exec, so that its reader does not see an
// end.
int await_stream_readers(const Settings& settings);

}  // namespace cr
