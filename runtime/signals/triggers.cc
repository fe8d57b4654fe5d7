#include "runtime/signals/triggers.h"

#include <sys/prctl.h>

#include <bit>

#include "ckpt/proc/stat.h"
#include "ckpt/protocol/request.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/futex.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/signals/control_signal.h"
#include "runtime/signals/interrupted_wait.h"
#include "runtime/signals/killed_children.h"

namespace cr {
namespace {

CR_CLEARED_IN_CHILD Mutex mutex;
// For each trigger, the action that the job has set. The kernel has ckpt's handler instead.
KernelSigaction job_actions[kLastSignal + 1];
SignalSet installed = 0;
SignalSet ignored_before_exec = 0;
std::atomic<uint32_t> outside_triggers = 0;
// The value of resume_serial + 1 when the last trigger came from outside, or 0 if none has come.
std::atomic<uint32_t> last_trigger_run = 0;
// This process and its parent, as of the last fork, exec or restart.
int known_pid = 0;
int known_parent = 0;
// The parent's pid at the last checkpoint, or 0 if that parent was not a member of the job.
int parent_at_checkpoint = 0;

void on_trigger(int signal, siginfo_t* info, void* frame);
// For a child of vfork() that has set the default action, and so must not use job_actions.
void on_trigger_without_action(int signal, siginfo_t* info, void* frame);

bool is_function(uint64_t handler) {
  return handler != kDefaultHandler && handler != kIgnoreHandler;
}

// ckpt's handler always has SA_RESTART, so that a trigger from outside interrupts as little as it
// can.
void install(int signal, SignalHandler* handler, const KernelSigaction& job_action) {
  const uint64_t stack =
      is_function(job_action.handler) ? job_action.flags & SA_ONSTACK : alternate_stack_flag();
  const uint64_t of_children = job_action.flags & (SA_NOCLDSTOP | SA_NOCLDWAIT);
  set_action(signal,
             with_sigreturn_stub({address_of(handler),
                                  SA_SIGINFO | SA_RESTART | stack | of_children, 0, kAllSignals}));
}

bool is_parent_death_signal(int signal) {
  int wanted = 0;
  sys(SYS_prctl, PR_GET_PDEATHSIG, &wanted);
  return wanted == signal;
}

// Whether the process `sender` is outside the job. A parent-death signal needs special care,
// because the kernel sends it in the name of the parent, which may be gone by now.
bool is_sender_outside(int sender, int signal) {
  const Membership& membership = job.membership;
  if (sender == 0) return true;  // The sender is outside the job's pid namespace.
  if (sender == own_pid()) return false;
  const bool may_be_parent_death = is_parent_death_signal(signal);
  if (sender == known_parent && known_pid == own_pid()) {
    // The leader's parent is outside the job, and may send a real trigger while it lives.
    const bool has_died = may_be_parent_death && sys(SYS_getppid) != sender;
    if (known_pid != membership.leader || has_died) return false;
  }
  bool outside = false;
  run_in_helper_thread([&] {
    const Ancestry kin = check_ancestry(sender, membership.ancestor());
    outside = kin == Ancestry::kUnrelated;
    if (kin != Ancestry::kGone) return;
    outside = !was_signal_sender(membership.supervisor, sender) &&
              !(may_be_parent_death &&
                ask_keeper(membership.supervisor, SupervisorQuery::Kind::kWasMember, sender) == 1);
  });
  return outside;
}

void act_by_default(int signal, const siginfo_t& info) {
  const KernelSigaction ours = get_action(signal);
  set_action(signal, {});
  sys(SYS_rt_tgsigqueueinfo, own_pid(), own_tid(), signal, &info);
  change_signal_mask(SIG_UNBLOCK, signal_bit(signal));
  // The process lives on if the default is to stop or to do nothing.
  change_signal_mask(SIG_BLOCK, signal_bit(signal));
  set_action(signal, ours);
}

// Does what the kernel would have done with the job's own action.
void deliver(const KernelSigaction& action, int signal, siginfo_t& info, ucontext_t& frame) {
  if (!is_function(action.handler)) {
    if (action.handler == kDefaultHandler) act_by_default(signal, info);
    return mark_wait_for_retry(frame);
  }
  if ((action.flags & SA_RESETHAND) != 0) {
    const KernelSigaction none;
    exchange_trigger_action(signal, &none, nullptr);
  }
  if ((action.flags & SA_RESTART) == 0) cancel_restart_of_call(frame);
  const SignalSet itself = (action.flags & SA_NODEFER) != 0 ? 0 : signal_bit(signal);
  change_signal_mask(
      SIG_SETMASK, (interrupted_mask(frame) | action.mask | itself) & ~signal_bit(kControlSignal));
  pointer_to<SignalHandler>(action.handler)(signal, &info, &frame);
}

void handle(int signal, siginfo_t& info, ucontext_t& frame, bool has_action) {
  if (divert_trigger(info)) return mark_wait_for_retry(frame);
  KernelSigaction action;
  if (has_action) exchange_trigger_action(signal, nullptr, &action);
  deliver(action, signal, info, frame);
}

void on_trigger(int signal, siginfo_t* info, void* frame) {
  handle(signal, *info, *static_cast<ucontext_t*>(frame), true);
}

void on_trigger_without_action(int signal, siginfo_t* info, void* frame) {
  handle(signal, *info, *static_cast<ucontext_t*>(frame), false);
}

// A child of vfork() shares job_actions with its parent, so only the kernel's table may change.
void exchange_in_vfork_child(int signal, const KernelSigaction* action, KernelSigaction* previous) {
  KernelSigaction present = get_action(signal);
  if (present.handler == address_of(on_trigger)) present = job_actions[signal];
  if (present.handler == address_of(on_trigger_without_action)) present = {};
  if (action != nullptr && action->handler == kDefaultHandler) {
    install(signal, on_trigger_without_action, *action);
  } else if (action != nullptr) {
    set_action(signal, with_sigreturn_stub(*action));
  }
  if (previous != nullptr) *previous = present;
}

}  // namespace

void install_triggers() {
  // The tracer diverts the triggers of a process with the injected runtime.
  const SignalSet wanted = job.is_injected ? 0 : job.membership.triggers();
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (has_signal(wanted & ~installed, signal)) {
      job_actions[signal] = get_action(signal);
      if (has_signal(ignored_before_exec, signal)) job_actions[signal].handler = kIgnoreHandler;
      install(signal, on_trigger, job_actions[signal]);
    } else if (has_signal(installed & ~wanted, signal)) {
      set_action(signal, with_sigreturn_stub(job_actions[signal]));
    }
  }
  installed = wanted;
  known_pid = own_pid();
  known_parent =
      parent_at_checkpoint != 0 ? parent_at_checkpoint : static_cast<int>(sys(SYS_getppid));
  ignored_before_exec = 0;
}

void reinstall_triggers() {
  const SignalsBlocked blocked;
  const LockGuard locked(mutex);
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (has_signal(installed, signal)) install(signal, on_trigger, job_actions[signal]);
  }
}

void assume_ignored(SignalSet triggers) { ignored_before_exec = triggers; }

SignalSet ignored_triggers() {
  SignalSet ignored = 0;
  for (int signal = 1; signal <= kLastSignal; signal++) {
    KernelSigaction action;
    if (has_signal(installed, signal)) exchange_trigger_action(signal, nullptr, &action);
    if (action.handler == kIgnoreHandler) ignored |= signal_bit(signal);
  }
  return ignored;
}

bool is_trigger_from_outside(const siginfo_t& info) {
  if (!job.active || !has_signal(job.membership.triggers(), info.si_signo)) return false;
  const bool outside = info.si_code == SI_KERNEL
                           ? !is_jobs_own_kernel_signal(info.si_signo)
                           : has_sender(info) && is_sender_outside(info.si_pid, info.si_signo);
  if (outside) {
    outside_triggers++;
    last_trigger_run = resume_serial + 1;
  }
  return outside;
}

bool divert_trigger(const siginfo_t& info) {
  if (!is_trigger_from_outside(info)) return false;
  note_outside_trigger(info.si_signo);
  if (const uint64_t supervisor = job.membership.supervisor; supervisor != 0) {
    run_in_helper_thread(
        [&] { tell_keeper(supervisor, SupervisorQuery::Kind::kTriggerArrived, info.si_signo); });
  }
  return pass_to_leader({RequestKind::kTrigger, static_cast<uint64_t>(info.si_signo)});
}

void divert_pending_triggers() {
  SignalSet pending = 0;
  sys(SYS_rt_sigpending, &pending, sizeof pending);
  pending &= job.membership.triggers();
  if (pending == 0) return;
  const SignalsBlocked blocked;
  for (; pending != 0; pending &= pending - 1) {
    const SignalSet only = pending & -pending;
    const timespec at_once{};
    siginfo_t info{};
    const long signal = sys(SYS_rt_sigtimedwait, &only, &info, &at_once, sizeof only);
    if (signal < 0 || divert_trigger(info)) continue;
    // The signal is the job's, so it is queued again. The kernel accepts the si_code of a kill()
    // only from a thread that names itself as the target.
    if (info.si_code == SI_TKILL) {
      sys(SYS_rt_tgsigqueueinfo, own_pid(), own_tid(), signal, &info);
    } else {
      sys(SYS_rt_sigqueueinfo, own_tid(), signal, &info);
    }
  }
}

void note_parent_at_checkpoint() {
  const auto parent = static_cast<int>(sys(SYS_getppid));
  const bool is_member = !job.is_leader() && parent != job.membership.keeper;
  parent_at_checkpoint = is_member ? parent : 0;
}

void send_missed_parent_death_signal(int signal) {
  if (signal == 0 || parent_at_checkpoint == 0 || sys(SYS_getppid) == parent_at_checkpoint) return;
  SignalSet pending = 0;
  sys(SYS_rt_sigpending, &pending, sizeof pending);
  if (!has_signal(pending, signal)) sys(SYS_kill, own_pid(), signal);
}

// This also runs at exit(), because a handler that the job has set without the wrappers may call
// exit() before any checkpoint begins.
[[gnu::destructor]] void report_replaced_handlers() {
  if (job.membership.supervisor == 0 || own_pid() != job.pid) return;
  for (SignalSet rest = installed; rest != 0; rest &= rest - 1) {
    const int signal = std::countr_zero(rest) + 1;
    const uint64_t handler = get_action(signal).handler;
    if (is_function(handler) && handler != address_of(on_trigger) &&
        handler != address_of(on_trigger_without_action))
      tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kReplacedHandler, signal);
  }
}

bool has_received_trigger() { return last_trigger_run == resume_serial + 1; }

uint32_t outside_trigger_count() { return outside_triggers; }

void exchange_trigger_action(int signal, const KernelSigaction* action, KernelSigaction* previous) {
  if (own_pid() != job.pid) return exchange_in_vfork_child(signal, action, previous);
  const SignalsBlocked blocked;
  const LockGuard locked(mutex);
  // A restart with other options may have made this an ordinary signal since the caller looked.
  const KernelSigaction present =
      has_signal(installed, signal) ? job_actions[signal] : get_action(signal);
  if (action != nullptr && !has_signal(installed, signal)) {
    set_action(signal, with_sigreturn_stub(*action));
  } else if (action != nullptr) {
    job_actions[signal] = *action;
    install(signal, on_trigger, *action);
  }
  if (previous != nullptr) *previous = present;
}

void note_new_parent() {
  known_parent = std::exchange(known_pid, own_pid());
  parent_at_checkpoint = 0;
}

}  // namespace cr
