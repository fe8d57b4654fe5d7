#include "runtime/requests/user_hooks.h"

#include <sys/mman.h>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/futex.h"
#include "ckpt/sys/task.h"
#include "runtime/core/job.h"

namespace cr {
namespace {

constexpr size_t kHookStackSize = 8 * kMiB;

CR_CLEARED_IN_CHILD Mutex adding;
UserHook hooks[256];
std::atomic<size_t> hook_count = 0;
std::atomic<int> disable_depth = 0;
CR_THREAD_LOCAL int own_disable_depth = 0;
CR_CLEARED_IN_CHILD std::atomic<int> holders_signal = 0;
// One more than the id of the timer that sends that signal, or 0.
CR_CLEARED_IN_CHILD std::atomic<int> holders_timer = 0;

// Hooks get a stack of their own, since ckpt's handler may be on an alternate stack or have only a
// few KiB left.
void run_on_large_stack(SignalSet mask, FunctionRef<void()> run_hooks) {
  const long stack = sys(SYS_mmap, 0, kHookStackSize, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  const auto run_unblocked = [&] {
    // A further signal would start at the top of the alternate stack, and overwrite ckpt's frame.
    // So that stack is disabled; returning through the frame enables it again.
    const stack_t none{.ss_flags = SS_DISABLE};
    if (stack >= 0) sys(SYS_sigaltstack, &none, nullptr);
    // A thread that a hook starts inherits this mask, and must be able to stop.
    change_signal_mask(SIG_SETMASK, mask & ~signal_bit(kControlSignal));
    run_hooks();
    change_signal_mask(SIG_SETMASK, kAllSignals);
  };
  if (stack < 0) return run_unblocked();
  call_on_stack({static_cast<uint64_t>(stack), stack + kHookStackSize}, run_unblocked);
  sys(SYS_munmap, stack, kHookStackSize);
}

}  // namespace

bool add_user_hook(const UserHook& hook) {
  const SignalsBlocked blocked;
  const LockGuard locked(adding);
  if (hook_count == std::size(hooks)) return false;
  hooks[hook_count] = hook;
  hook_count++;
  return true;
}

size_t run_before_hooks(SignalSet mask) {
  const size_t count = hook_count;
  if (count == 0) return 0;
  run_on_large_stack(mask, [&] {
    for (const UserHook& hook : std::span(hooks, count)) {
      if (hook.before != nullptr) hook.before(hook.data);
    }
  });
  return count;
}

void run_after_hooks(size_t count, int outcome, SignalSet mask) {
  if (count == 0) return;
  run_on_large_stack(mask, [&] {
    for (size_t i = count; i-- > 0;) {
      if (hooks[i].after != nullptr) hooks[i].after(outcome, hooks[i].data);
    }
  });
}

void disable_checkpoints() {
  disable_depth++;
  own_disable_depth++;
}

bool enable_checkpoints() {
  if (own_disable_depth > 0) own_disable_depth--;
  int depth = disable_depth;
  while (depth > 0 && !disable_depth.compare_exchange_weak(depth, depth - 1)) {
  }
  return depth == 1;
}

bool are_checkpoints_disabled() { return disable_depth > 0; }

bool has_this_thread_disabled_checkpoints() { return own_disable_depth > 0 && disable_depth > 0; }

bool have_other_threads_disabled_checkpoints() { return disable_depth > own_disable_depth; }

void hold_checkpoints(int signal) { holders_signal = signal; }

bool are_checkpoints_held() {
  const int signal = holders_signal;
  return signal != 0 && get_action(signal).handler > kIgnoreHandler;
}

// A signal that comes together with the control signal does not end the interpreter's wait, since
// that wait has been restarted by then. So a timer repeats the signal.
void signal_holder() {
  constexpr int64_t kInterval = 20 * kMillisecond;
  if (!are_checkpoints_held() || are_checkpoints_disabled() || holders_timer != 0) return;
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = holders_signal;
  event._sigev_un._tid = job.pid;
  int timer = 0;
  if (sys(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) < 0) {
    sys(SYS_tgkill, job.pid, job.pid, event.sigev_signo);
    return;
  }
  holders_timer = timer + 1;
  const itimerspec setting{to_timespec(kInterval), to_timespec(kMillisecond / 2)};
  sys(SYS_timer_settime, timer, 0, &setting, nullptr);
}

void stop_signalling_holder() {
  if (const int timer = holders_timer.exchange(0)) sys(SYS_timer_delete, timer - 1);
}

void keep_only_own_disables() { disable_depth = own_disable_depth; }

}  // namespace cr
