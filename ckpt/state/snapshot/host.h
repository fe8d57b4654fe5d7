// Records which machine an image is written on, and when.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

// `level` is the --cpu level of the job's first start. `earlier` is the CPU record of the image
// that the job was restarted from, or null.
Host capture_host(CpuLevel level, const Cpu* earlier);

}  // namespace cr
