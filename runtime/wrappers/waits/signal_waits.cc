// Wrappers of the calls that wait for signals. They repeat a wait that one of ckpt's signals has
// interrupted, and turn a trigger from outside into a request instead of returning it to the job.
#include <unistd.h>

#include "runtime/signals/triggers.h"
#include "runtime/wrappers/waits/retry.h"
#include "runtime/wrappers/waits/signalfd_filter.h"

namespace cr {
namespace {

int suspend(const sigset_t* mask) {
  const MaskedWait wait(mask);
  return retry_wait([&](bool) { return CR_NEXT(sigsuspend)(wait.mask()); });
}

int take_signal(const sigset_t* set, siginfo_t* info, const timespec* timeout) {
  const WithoutControlSignal safe(set);
  siginfo_t taken;
  const int signal = retry_wait_for(timeout, [&](const timespec* left) {
    const uint32_t serial = resume_serial;
    const int pid = job.pid;
    const int result = mark_spurious_eintr_for_retry(
        [&] { return CR_NEXT(sigtimedwait)(safe.get(), &taken, left); });
    if (result < 0 || !is_meant_for_ckpt(taken, serial, pid)) return result;
    wait_state = WaitState::kRetry;
    return with_errno(-EINTR);
  });
  if (signal > 0 && info != nullptr) *info = taken;
  return signal;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int sigsuspend(const sigset_t* mask) { return suspend(mask); }

// Uses sigsuspend() with signals blocked between retries, so that the signal which should end the
// wait cannot be handled unnoticed in between.
CR_WRAPPER int pause() {
  sigset_t all;
  sigfillset(&all);
  const SignalSet previous = change_signal_mask(SIG_BLOCK, signals_in(all));
  const sigset_t mask = to_sigset(previous);
  const int result = suspend(&mask);
  change_signal_mask(SIG_SETMASK, previous);
  return result;
}

// glibc's name for sigpause().
CR_WRAPPER int __xpg_sigpause(int signal) {
  sigset_t mask = to_sigset(change_signal_mask(SIG_BLOCK, 0));
  return sigdelset(&mask, signal) != 0 ? -1 : suspend(&mask);
}

CR_WRAPPER int sigtimedwait(const sigset_t* set, siginfo_t* info, const timespec* timeout) {
  return take_signal(set, info, timeout);
}

CR_WRAPPER int sigwaitinfo(const sigset_t* set, siginfo_t* info) {
  return take_signal(set, info, nullptr);
}

CR_WRAPPER int sigwait(const sigset_t* set, int* signal) {
  for (;;) {
    const int taken = take_signal(set, nullptr, nullptr);
    if (taken > 0) {
      *signal = taken;
      return 0;
    }
    if (errno != EINTR) return errno;
  }
}

CR_WRAPPER int sigpending(sigset_t* set) {
  if (job.active) divert_pending_triggers();
  return CR_NEXT(sigpending)(set);
}
