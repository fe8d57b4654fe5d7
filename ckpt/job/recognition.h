// What /proc tells of whether a process can be sent a request.
#pragma once

#include "ckpt/sys/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

enum class MarkerPresence : uint8_t { kPresent, kAbsent, kHidden };

// kHidden if the process is not dumpable.
MarkerPresence look_for_marker(int pid);

// False while the control signal would be thrown away, or would end the process: across an exec,
// and in a program that the runtime is not in.
bool takes_control_signal(int pid);

// Whether every thread blocks the control signal, so that it would stay pending if it were sent.
bool blocks_control_signal(int pid);

// The test for a process that may be a stranger. glibc blocks the signal for a moment in any
// program that starts another.
bool catches_control_signal(int pid);

// Of the first thread. `pending` is what waits for the process as a whole.
struct SignalMasks {
  SignalSet pending = 0;
  SignalSet blocked = 0;
  SignalSet ignored = 0;
  SignalSet caught = 0;
};
SignalMasks read_signal_masks(int pid);

// kInTransit while the process is loading the runtime, or is exiting.
enum class Runtime : uint8_t { kPresent, kAbsent, kInTransit };

// For a process of the caller's own job. A handler for the control signal is no proof, since glibc
// and Go install one in static programs too.
Runtime find_runtime(int pid);

// Whether the process is starting a job or reading its image, or a saver has stopped it. It then
// blocks the control signal for as long as that takes.
bool is_busy_with_image(int pid);

// Whether the process is a restarter, or is the command before it has started the job.
bool is_starting_or_resuming(int pid);

// Whether a command line or an environment from /proc has an entry that begins so.
bool has_entry(const String& list, Text beginning);

}  // namespace cr
