// Finds out from /proc whether a process belongs to a job, and whether it is safe to send it the
// control signal, which would kill most other programs.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

enum class MarkerPresence : uint8_t { kPresent, kAbsent, kHidden };

// Looks for the marker, the memfd mapping by which a job's processes are recognised. Returns
// kHidden if the process is not dumpable, so that its mappings cannot be read.
MarkerPresence look_for_marker(int pid);

// Whether a process of a job can take the control signal now. False while the signal would be
// discarded or would end the process: during an exec, and in a program without the runtime.
bool takes_control_signal(int pid);

// Whether every thread blocks the control signal, so that it would stay pending if it were sent.
bool blocks_control_signal(int pid);

// Whether the process has a handler for the control signal. This is the test for a process that may
// not belong to a job. For such a process, a blocked control signal proves nothing, because glibc
// blocks that signal for a moment in any program that starts another program.
bool catches_control_signal(int pid);

// The signal masks of the main thread. `pending` holds the signals that are pending for the process
// as a whole.
struct SignalMasks {
  SignalSet pending = 0;
  SignalSet blocked = 0;
  SignalSet ignored = 0;
  SignalSet caught = 0;
};
SignalMasks read_signal_masks(int pid);

// kInTransit while the process is loading the runtime, or is exiting.
enum class RuntimePresence : uint8_t { kPresent, kAbsent, kInTransit };

// Whether a process of the caller's own job has the runtime. A handler for the control signal is no
// proof, because glibc and Go install such a handler in static programs too.
RuntimePresence find_runtime(int pid);

// Whether the process is starting a job, is reading an image, or has been stopped by a saver. In
// those states it blocks the control signal for an unbounded time.
bool is_busy_with_image(int pid);

// Whether the process is restoring an image, or is a `ckpt run` or `ckpt restart` that has not
// started the job yet.
bool is_starting_or_resuming(int pid);

// Whether `list`, the content of /proc/PID/cmdline or environ, has an entry that starts with
// `beginning`.
bool has_entry(const String& list, Text beginning);

}  // namespace cr
