// What a stopped process can tell only of itself.
#pragma once

#include "runtime/pause.h"

namespace cr {

// All but its family, its descriptors and the contents of its memory. `memory` is its
// /proc/PID/mem.
Result<Process> describe_process(Pause& pause, const Inheritance& inherited, int memory);

}  // namespace cr
