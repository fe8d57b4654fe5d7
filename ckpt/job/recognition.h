// What /proc tells of whether a process can be sent a request.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

enum class Marker : uint8_t { kPresent, kAbsent, kHidden };

// kHidden if the process is not dumpable.
Marker look_for_marker(int pid);

// False while the control signal would be thrown away, or would end the process: across an exec,
// and in a program that the runtime is not in.
bool takes_control_signal(int pid);

// Whether every thread blocks the control signal, so that it would stay pending if it were sent.
bool blocks_control_signal(int pid);

// The test for a process that may be a stranger. glibc blocks the signal for a moment in any
// program that starts another.
bool catches_control_signal(int pid);

}  // namespace cr
