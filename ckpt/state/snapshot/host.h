// Records which machine an image is written on, and when.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

// `level` and `earlier` are passed on to capture_cpu().
Host capture_host(CpuLevel level, const Cpu* earlier);

}  // namespace cr
