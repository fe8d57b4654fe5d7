#include "runtime/signals/interrupted_wait.h"

#include <utility>

#include "runtime/core/job_log.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/signals/triggers.h"
#include "runtime/signals/x86_64/interrupted_call.h"

namespace cr {
namespace {

constexpr int kFirstRealTimeSignal = 32;

std::atomic<bool> has_warned = false;
CR_THREAD_LOCAL bool clock_was_set_back = false;
CR_THREAD_LOCAL uint32_t restarted_call_serial = 0;

bool has_handler_of_job(int signal) {
  KernelSigaction action = get_action(signal);
  if (has_signal(job.membership.triggers(), signal)) {
    exchange_trigger_action(signal, nullptr, &action);
  }
  return action.handler != kDefaultHandler && action.handler != kIgnoreHandler;
}

// Makes sure that the calling thread gets this pending signal, and returns true if it will. A
// signal for the whole process might go to another thread, so it is moved to the caller's own
// queue. Real-time signals stay where they are, since moving them could change their order. Returns
// false for a trigger from outside, and if another thread has taken the signal.
bool claim_for_job(int signal) {
  if (signal >= kFirstRealTimeSignal) return true;
  const SignalSet wanted = signal_bit(signal);
  const timespec no_time{};
  siginfo_t info;
  if (sys(SYS_rt_sigtimedwait, &wanted, &info, &no_time, sizeof wanted) != signal) return false;
  if (divert_trigger(info)) return false;
  sys(SYS_rt_tgsigqueueinfo, own_pid(), own_tid(), signal, &info);
  return true;
}

// Whether a handler of the job will run as soon as ckpt's handler returns, in which case the job
// must see the EINTR. The job's signal came while ckpt's handler had signals blocked. The job's
// handler cannot be run from within ckpt's, since it might never return.
bool is_handler_of_job_next(SignalSet mask) {
  SignalSet pending = 0;
  sys(SYS_rt_sigpending, &pending, sizeof pending);
  pending &= ~mask & ~signal_bit(kControlSignal);
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (has_signal(pending, signal) && has_handler_of_job(signal) && claim_for_job(signal)) {
      return true;
    }
  }
  return false;
}

}  // namespace

CR_THREAD_LOCAL volatile WaitState wait_state = WaitState::kClosed;

void note_clock_set_back() { clock_was_set_back = true; }

uint32_t serial_at_call_restart() { return restarted_call_serial; }

void mark_wait_for_retry(ucontext_t& frame) {
  const bool set_back = std::exchange(clock_was_set_back, false);
  if (will_restart_call(frame)) restarted_call_serial = resume_serial;
  const bool may_be_short = wait_state != WaitState::kClosed && has_returned_count(frame);
  if (!was_cut_short(frame) && !may_be_short) return;
  if (wait_state == WaitState::kClosed) {
    // Before glibc 2.30, a wait for a monotonic deadline passes the kernel the time that is left.
    if (set_back && (is_futex_wait_until_monotonic_time(frame) ||
                     (glibc_minor_version() < 30 && is_futex_wait_for_duration(frame))))
      set_call_result(frame, -ETIMEDOUT);
    // No wrapper will repeat this call, so the job sees the EINTR. That needs a warning, except for
    // a futex wait, whose caller must expect spurious wake-ups anyway.
    if (!is_futex_wait(frame) && was_cut_short(frame) && !has_warned.exchange(true))
      warn_from_wrapper(SupervisorQuery::Kind::kCallInterrupted);
    return;
  }
  const bool by_job = is_handler_of_job_next(interrupted_mask(frame));
  wait_state = by_job ? WaitState::kClosed : WaitState::kRetry;
}

}  // namespace cr
