// The functions by which the rest of the runtime tells the wrappers about a fork, a stop for a
// checkpoint and a restart. None of them may call malloc.
#pragma once

#include "runtime/wrappers/clocks/cpu_time.h"
#include "runtime/wrappers/ids/set_id.h"

namespace cr {

// Call this in the child of a fork().
void reset_wrappers_after_fork();

// Each thread keeps the result of note_thread_stopped() on its own stack during a checkpoint, and
// passes it to note_thread_resumed() after a restart. Both run on all threads at once, with little
// stack. No thread may return to the job before all have called note_thread_resumed().
ThreadClockState note_thread_stopped();
void note_thread_resumed(const ThreadClockState& state);

// Call these once for each process, while all its threads are stopped. note_process_stopped()
// returns the process's CPU time as the job sees it. note_process_resumed() must precede
// note_thread_resumed(). `monotonic_step` is how far CLOCK_MONOTONIC has moved since the
// checkpoint, and is negative only if the host allowed no time namespace.
int64_t note_process_stopped();
void note_process_resumed(int64_t monotonic_step);

}  // namespace cr
