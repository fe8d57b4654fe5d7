// Retries the waits that ckpt's signals interrupt. A handled signal makes many waits fail with
// EINTR, even with SA_RESTART. When the signal was ckpt's, the wrappers repeat the call for the
// time that is left.
#pragma once

#include <csignal>
#include <cstring>

#include "ckpt/sys/signals.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/signals/interrupted_wait.h"
#include "runtime/wrappers/clocks/clock_jumps.h"
#include "runtime/wrappers/waits/x86_64/signal_frame_probe.h"

namespace cr {

// Saves and restores the thread's wait_state, so that an interrupted outer wait keeps its state.
// Wrappers use it for the calls that hooks and signal handlers often make.
class NestedWait {
 public:
  NestedWait() = default;
  NestedWait(const NestedWait&) = delete;
  NestedWait& operator=(const NestedWait&) = delete;
  ~NestedWait() { wait_state = outer_; }

 private:
  WaitState outer_ = wait_state;
};

// Makes `call`, which fails with -1 and errno, and repeats it while one of ckpt's signals is the
// cause of an EINTR. The argument of `call` is false the first time, when it must pass on the job's
// arguments unchanged.
template <class Call>
auto retry_wait(Call call) {
  const int saved_errno = errno;
  for (bool again = false;; again = true) {
    wait_state = WaitState::kOpen;
    const auto result = call(again);
    const bool must_retry = wait_state == WaitState::kRetry;
    wait_state = WaitState::kClosed;
    if (result != -1 || errno != EINTR || !must_retry) return result;
    errno = saved_errno;
  }
}

// Like retry_wait(), with a timeout that may be null. `call` gets the time that is left. The
// timeout is dereferenced only after the kernel has accepted the pointer.
template <class Call>
auto retry_wait_for(const timespec* timeout, Call call) {
  const Countdown countdown(timeout != nullptr);
  return retry_wait([&](bool again) {
    if (!again || timeout == nullptr) return call(timeout);
    const timespec left = to_timespec(countdown.left_of(to_nanoseconds(*timeout)));
    return call(&left);
  });
}

// Like retry_wait(), with a timeout in milliseconds that is negative for none.
template <class Call>
auto retry_wait_for(int timeout, Call call) {
  const Countdown countdown(timeout > 0);
  return retry_wait([&](bool again) {
    if (!again || timeout <= 0) return call(timeout);
    const int64_t left = countdown.left_of(timeout * kMillisecond);
    return call(static_cast<int>((left + kMillisecond - 1) / kMillisecond));
  });
}

// Like retry_wait(), with an absolute deadline. If a restart sets the clock back, the deadline
// moves back by as much.
template <class Call>
auto retry_wait_until(clockid_t clock, const timespec* deadline, Call call) {
  const int64_t setback_before = monotonic_setback();
  return retry_wait([&](bool) {
    const int64_t setback = monotonic_setback() - setback_before;
    if (setback == 0 || (clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)) {
      return call(deadline);
    }
    const timespec moved = to_timespec(std::max<int64_t>(to_nanoseconds(*deadline) - setback, 0));
    return call(&moved);
  });
}

inline bool has_alternate_stack() {
  stack_t stack{};
  return sys(SYS_sigaltstack, nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) == 0;
}

// A signal for the whole process wakes one thread, but another thread may take the signal first, as
// often happens with the signal that ends a background save. The kernel then restarts most waits of
// the woken thread, but fails epoll, semaphore, signal and timed socket waits with EINTR. Such a
// wait goes through this function, inside retry_wait(), which then repeats it.
template <class Call>
auto mark_spurious_eintr_for_retry(Call call) {
  const SignalFrameProbe probe;
  const auto result = call();
  if (result == -1 && errno == EINTR && !probe.may_have_seen_handler() && job.active &&
      !has_alternate_stack()) {
    wait_state = WaitState::kRetry;
  }
  return result;
}

// The kernel uses only the first word of glibc's set.
inline SignalSet signals_in(const sigset_t& set) {
  SignalSet signals = 0;
  std::memcpy(&signals, &set, sizeof signals);
  return signals;
}

inline sigset_t to_sigset(SignalSet signals) {
  sigset_t set{};
  std::memcpy(&set, &signals, sizeof signals);
  return set;
}

// A signal set with the control signal removed. sigfillset() leaves that signal out, but a set
// filled by memset() has it, and glibc passes the sets of waits to the kernel unchanged.
class WithoutControlSignal {
 public:
  explicit WithoutControlSignal(const sigset_t* set) : set_(set) {
    if (set == nullptr || !job.active || !has_signal(signals_in(*set), kControlSignal)) return;
    copy_ = to_sigset(signals_in(*set) & ~signal_bit(kControlSignal));
    set_ = &copy_;
  }
  WithoutControlSignal(const WithoutControlSignal&) = delete;
  WithoutControlSignal& operator=(const WithoutControlSignal&) = delete;

  const sigset_t* get() const { return set_; }

 private:
  const sigset_t* set_;
  sigset_t copy_;
};

// For a wait that sets a signal mask, and so must end once one of the job's handlers has run. If
// one of ckpt's signals arrived just as that handler returned, it would seem to be the cause, and
// the wait would be retried. So ckpt's signals are blocked except during the wait itself.
class MaskedWait {
 public:
  explicit MaskedWait(const sigset_t* mask) : mask_(mask) {
    if (mask == nullptr || !job.active) return;
    const SignalSet ours = signal_bit(kControlSignal) | job.membership.triggers();
    held_ = ours & ~change_signal_mask(SIG_BLOCK, ours);
  }
  MaskedWait(const MaskedWait&) = delete;
  MaskedWait& operator=(const MaskedWait&) = delete;
  ~MaskedWait() {
    if (held_ != 0) change_signal_mask(SIG_UNBLOCK, held_);
  }

  const sigset_t* mask() const { return mask_.get(); }

 private:
  WithoutControlSignal mask_;
  SignalSet held_ = 0;
};

}  // namespace cr
