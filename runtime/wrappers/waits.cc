#include "runtime/wrappers/waits.h"

#include <utility>

#include "runtime/wrappers/hooks.h"
#include "runtime/wrappers/x86_64/frame.h"

namespace cr {
namespace {

CR_THREAD_LOCAL bool clock_was_set_back = false;

// Lets in the signals that came while ckpt's handler had them blocked, and says whether a handler
// of the job's ran. Looking at the pending set would not do: another thread might take the signal.
bool ran_handler_of_job(SignalSet mask) {
  mask |= signal_bit(kControlSignal);
  for (;;) {
    timespec no_time{};
    wait_state = WaitState::kOpen;
    if (sys(SYS_ppoll, nullptr, 0, &no_time, &mask, sizeof mask) != -EINTR) return false;
    if (wait_state != WaitState::kExcused) return true;
  }
}

}  // namespace

CR_THREAD_LOCAL volatile WaitState wait_state = WaitState::kClosed;

void note_clock_set_back() { clock_was_set_back = true; }

void excuse_interruption(ucontext_t& frame) {
  const bool set_back = std::exchange(clock_was_set_back, false);
  if (!was_cut_short(frame)) return;
  if (wait_state == WaitState::kClosed) {
    if (set_back && is_futex_wait_until_monotonic_time(frame)) set_call_result(frame, -ETIMEDOUT);
    return;
  }
  const bool by_job = ran_handler_of_job(signals_in(frame.uc_sigmask));
  wait_state = by_job ? WaitState::kClosed : WaitState::kExcused;
}

}  // namespace cr
