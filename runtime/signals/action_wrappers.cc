// Wraps libc's ways to set a signal's action. For a trigger, the kernel keeps ckpt's handler, and
// these calls read and set the action that the job believes it has.
#include <csignal>

#include "runtime/core/job.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/signals/control_signal.h"
#include "runtime/signals/triggers.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace cr {
namespace {

std::atomic<SignalSet> interrupting = 0;  // The signals that siginterrupt() has marked.

bool is_trigger(int signal) { return job.active && has_signal(job.membership.triggers(), signal); }

sighandler_t exchange_handler(int signal, sighandler_t handler, unsigned flags, SignalSet mask) {
  const KernelSigaction action{address_of(handler), flags, 0, mask};
  KernelSigaction previous;
  exchange_trigger_action(signal, &action, &previous);
  return pointer_to<void(int)>(previous.handler);
}

sighandler_t set_bsd_handler(int number, sighandler_t handler) {
  if (!is_trigger(number) || handler == SIG_ERR) return CR_NEXT(signal)(number, handler);
  return exchange_handler(number, handler, has_signal(interrupting, number) ? 0 : SA_RESTART,
                          signal_bit(number));
}

sighandler_t set_system_v_handler(int number, sighandler_t handler) {
  if (!is_trigger(number) || handler == SIG_ERR) return CR_NEXT(sysv_signal)(number, handler);
  return exchange_handler(number, handler, SA_RESETHAND | SA_NODEFER, 0);
}

int exchange_action(int number, const struct sigaction* action, struct sigaction* previous) {
  if (!is_trigger(number)) return CR_NEXT(sigaction)(number, action, previous);
  KernelSigaction wanted;
  KernelSigaction present;
  if (action != nullptr) {
    wanted = {address_of(action->sa_handler), static_cast<unsigned>(action->sa_flags), 0,
              action->sa_mask.__val[0]};
  }
  exchange_trigger_action(number, action != nullptr ? &wanted : nullptr, &present);
  if (previous == nullptr) return 0;
  *previous = {};
  previous->sa_handler = pointer_to<void(int)>(present.handler);
  previous->sa_flags = static_cast<int>(present.flags);
  previous->sa_mask.__val[0] = present.mask;
  return 0;
}

}  // namespace
}  // namespace cr

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
CR_WRAPPER int sigaction(int number, const struct sigaction* action,
                         struct sigaction* previous) noexcept {
  return cr::exchange_action(number, action, previous);
}

CR_WRAPPER int __sigaction(int number, const struct sigaction* action,
                           struct sigaction* previous) noexcept {
  return cr::exchange_action(number, action, previous);
}

CR_WRAPPER sighandler_t signal(int number, sighandler_t handler) noexcept {
  return cr::set_bsd_handler(number, handler);
}

CR_WRAPPER sighandler_t bsd_signal(int number, sighandler_t handler) noexcept {
  return cr::set_bsd_handler(number, handler);
}

CR_WRAPPER sighandler_t sysv_signal(int number, sighandler_t handler) noexcept {
  return cr::set_system_v_handler(number, handler);
}

// What signal() means in strict ISO C.
CR_WRAPPER sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return cr::set_system_v_handler(number, handler);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

CR_WRAPPER int sigaltstack(const stack_t* stack, stack_t* previous) noexcept {
  const int result = CR_NEXT(sigaltstack)(stack, previous);
  stack_t present{};
  cr::sys(SYS_sigaltstack, nullptr, &present);
  if ((present.ss_flags & SS_DISABLE) == 0 && cr::note_alternate_stack(present.ss_size))
    cr::reinstall_triggers();
  return result;
}

CR_WRAPPER int sigignore(int number) noexcept {
  if (!cr::is_trigger(number)) return CR_NEXT(sigignore)(number);
  cr::exchange_handler(number, SIG_IGN, 0, 0);
  return 0;
}

CR_WRAPPER sighandler_t sigset(int number, sighandler_t handler) noexcept {
  if (!cr::is_trigger(number) || handler == SIG_ERR) return CR_NEXT(sigset)(number, handler);
  struct sigaction present {};
  cr::exchange_action(number, nullptr, &present);
  if (handler != SIG_HOLD) cr::exchange_handler(number, handler, 0, 0);
  const cr::SignalSet mask =
      cr::change_signal_mask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, cr::signal_bit(number));
  return cr::has_signal(mask, number) ? SIG_HOLD : present.sa_handler;
}

CR_WRAPPER int siginterrupt(int number, int interrupts) noexcept {
  if (!cr::is_trigger(number)) return CR_NEXT(siginterrupt)(number, interrupts);
  struct sigaction action {};
  cr::exchange_action(number, nullptr, &action);
  if (interrupts != 0) {
    cr::interrupting |= cr::signal_bit(number);
    action.sa_flags &= ~SA_RESTART;
  } else {
    cr::interrupting &= ~cr::signal_bit(number);
    action.sa_flags |= SA_RESTART;
  }
  return cr::exchange_action(number, &action, nullptr);
}
