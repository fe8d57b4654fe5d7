#include "runtime/wrappers/process_events.h"

#include "runtime/wrappers/ids/thread_creation.h"
#include "runtime/wrappers/ids/thread_ids.h"
#include "runtime/wrappers/waits/retry.h"

namespace cr {
namespace {

bool clock_went_back = false;

}  // namespace

void reset_wrappers_after_fork() {
  reset_clocks_after_fork();
  reset_ids_after_fork();
  reset_thread_creation_after_fork();
}

ThreadClockState note_thread_stopped() { return stop_thread_clock(); }

void note_thread_resumed(const ThreadClockState& state) {
  add_resumed_thread(resume_thread_clock(state));
  if (clock_went_back) note_clock_set_back();
}

int64_t note_process_stopped() {
  note_clocks_at_stop();
  return stop_process_clocks();
}

void note_process_resumed(int64_t monotonic_step) {
  clock_went_back = monotonic_step < 0;
  measure_clock_jumps();
  resume_process_clocks();
  forget_resumed_threads();
}

}  // namespace cr
