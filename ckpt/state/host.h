#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

// The arguments are those of capture_cpu().
Host capture_host(CpuLevel level, const Cpu* earlier);

}  // namespace cr
