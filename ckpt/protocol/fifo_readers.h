// Waits for the reader of a FIFO that --stdout or --stderr names. A FIFO cannot be opened for
// writing until it has a reader.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// All signals must be blocked. Returns 0 once the FIFOs have readers, or else the signal that has
// cancelled the job's start. Each FIFO stays open until the caller's next exec, so that its reader
// does not see the end of the file.
int await_fifo_readers(const Settings& settings);

}  // namespace cr
