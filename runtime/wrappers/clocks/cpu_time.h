// Keeps the job's CPU-time clocks running across restarts. The kernel counts from zero for a
// restored process, so the wrappers add the time of earlier runs as an offset.
#pragma once

#include <pthread.h>
#include <sys/resource.h>

#include <cstdint>
#include <ctime>

#include "ckpt/state/snapshot/run_state.h"

namespace cr {

// CPU time as getrusage() splits it, in nanoseconds.
struct CpuUsage {
  int64_t user = 0;
  int64_t system = 0;
};

// A thread's CPU time as the job sees it.
struct ThreadClockState {
  int64_t cpu_time = 0;
  CpuUsage usage;
};

// Negative ids name the clocks of given processes and threads.
constexpr bool is_cpu_clock(clockid_t clock) {
  return clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID || clock < 0;
}

struct CpuClock {
  clockid_t id;    // The id that the kernel knows the clock by now.
  int64_t offset;  // What to add to the kernel's time to get the job's.

  timespec to_kernel_time(timespec time) const;
};

// Translates a clock id of the job's. Other clocks than CPU-time clocks are returned unchanged.
CpuClock find_cpu_clock(clockid_t clock);

// The stop functions note the job's times at a checkpoint. The resume functions compute new offsets
// from them after a restart.
ThreadClockState stop_thread_clock();
// Updates a stopped thread's noted time once all threads have stopped. Until then, another thread
// may have read a later value of its clock.
void reread_thread_clock(ThreadClockState& state, int tid, pthread_t thread);
int64_t resume_thread_clock(const ThreadClockState& state);  // Returns the new offset.
int64_t stop_process_clocks();
void resume_process_clocks();
void reset_clocks_after_fork();

// The time of the process and of its reaped children, as of stop_process_clocks().
CpuUsage usage_at_stop();
// The kernel tells a parent only of the time that a child has used since the restart. So the parent
// gets the earlier time at the restart, and adds it when it reaps the child. `usage` may be null.
void set_earlier_child_usage(std::span<const EarlierChildUsage> children);
void add_earlier_usage_of_child(int pid, rusage* usage);

}  // namespace cr
