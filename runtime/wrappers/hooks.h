// Where the core of the runtime calls its wrappers of libc. None of these may call malloc.
#pragma once

#include <cstdint>

namespace cr {

// In the child of a fork().
void reset_wrappers_after_fork();

// CPU time as getrusage() splits it, in nanoseconds.
struct Usage {
  int64_t user = 0;
  int64_t system = 0;
};

// What a thread notes on its own stack when it stops for a checkpoint, and gets back if it resumes.
// These run on every thread at once and have little stack. No thread may
// return to the job before all have been noted as resumed.
struct ThreadClockState {
  int64_t cpu_time = 0;  // As the job sees it.
  Usage usage;
};
ThreadClockState note_thread_stopped();
void note_thread_resumed(const ThreadClockState& state);

// Once for each process, with all threads stopped. The first returns its CPU time as the job sees
// it. The second precedes note_thread_resumed(). `monotonic_step` is how far CLOCK_MONOTONIC is
// from where it was, and is negative only if the host allowed no time namespace.
int64_t note_process_stopped();
void note_process_resumed(int64_t monotonic_step);

// For RequestKind::kSetId.
void serve_set_id_request(uint64_t value);

}  // namespace cr
