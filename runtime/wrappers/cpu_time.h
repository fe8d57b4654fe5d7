// A restarted process is new to the kernel. The job's CPU-time clocks carry on by an offset.
#pragma once

#include <pthread.h>

#include <ctime>

#include "runtime/wrappers/hooks.h"

namespace cr {

// Negative ids name the clocks of given processes and threads.
constexpr bool is_cpu_clock(clockid_t clock) {
  return clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID || clock < 0;
}

struct CpuClock {
  clockid_t id;    // As the kernel knows it now.
  int64_t offset;  // What the job sees beyond the kernel's time.

  timespec to_kernel_time(timespec time) const;
};

// Any other clock comes back as it is.
CpuClock find_cpu_clock(clockid_t clock);

ThreadClockState stop_thread_clock();
// With all threads stopped. Until then, another may have read a later time than the thread noted.
void reread_thread_clock(ThreadClockState& state, int tid, pthread_t thread);
int64_t resume_thread_clock(const ThreadClockState& state);  // Returns the new offset.
int64_t stop_process_clocks();
void resume_process_clocks();
void reset_clocks_after_fork();

}  // namespace cr
