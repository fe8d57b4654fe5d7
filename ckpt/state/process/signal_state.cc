#include "ckpt/state/process/signal_state.h"

#include <algorithm>
#include <cstring>

#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr int kFirstQueuedSignal = 32;
constexpr SignalSet kNeverSaved =
    signal_bit(SIGKILL) | signal_bit(SIGSTOP) | signal_bit(kControlSignal);

siginfo_t info_of(const PendingSignal& pending) {
  siginfo_t info{};
  std::memcpy(&info, pending.info.data(), std::min(sizeof info, pending.info.size()));
  return info;
}

// The kernel lets a thread queue a signal with the si_code of kill() or of the kernel only if the
// target is the thread's own id. rt_sigqueueinfo() then still signals the whole process.
long queue_for_process(const siginfo_t& info) {
  return sys(SYS_rt_sigqueueinfo, own_tid(), info.si_signo, &info);
}

long queue_for_thread(const siginfo_t& info) {
  return sys(SYS_rt_tgsigqueueinfo, own_pid(), own_tid(), info.si_signo, &info);
}

Result<SignalSet> read_pending(int tid, Text field) {
  CR_ASSIGN(const String status, read_file(cat("/proc/self/task/", tid, "/status")));
  return parse_unsigned(find_field(status, field).value_or(""), 16).value_or(0);
}

}  // namespace

Vector<SignalAction> capture_signal_actions() {
  Vector<SignalAction> actions;
  for (int signal = 1; signal <= kLastSignal; signal++) {
    const KernelSigaction action = get_action(signal);
    if (action.handler != kDefaultHandler || action.flags != 0) actions.push_back({signal, action});
  }
  return actions;
}

Status restore_signal_actions(std::span<const SignalAction> actions) {
  KernelSigaction wanted[kLastSignal + 1];
  for (const SignalAction& saved : actions) wanted[saved.signal] = saved.action;
  // If the restart runs under nohup, a process without a SIGHUP handler ignores the signal, as it
  // would after a first start under nohup.
  if (wanted[SIGHUP].handler == kDefaultHandler && get_action(SIGHUP).handler == kIgnoreHandler) {
    wanted[SIGHUP].handler = kIgnoreHandler;
  }
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (signal == SIGKILL || signal == SIGSTOP) continue;
    CR_TRY(
        check(set_action(signal, wanted[signal]), "cannot restore the handler of signal ", signal));
  }
  return {};
}

Result<SignalSet> pending_for_thread(int tid) { return read_pending(tid, "SigPnd"); }

Status DequeuedSignals::take() {
  SignalSet finished = kNeverSaved;
  for (;;) {
    SignalSet waiting = 0;
    sys(SYS_rt_sigpending, &waiting, sizeof waiting);
    // rt_sigpending() merges the thread's queue with the process's, and a timer may refill the
    // thread's queue at any time. So ask /proc about the queue that is being emptied.
    if ((waiting & ~finished) != 0) {
      CR_ASSIGN(waiting, read_pending(own_tid(), queue_ == Queue::kThread ? "SigPnd" : "ShdPnd"));
    }
    waiting &= ~finished;
    if (waiting == 0) return {};

    const int signal = __builtin_ctzll(waiting) + 1;
    const SignalSet only = signal_bit(signal);
    const timespec at_once{};
    siginfo_t info{};
    if (sys(SYS_rt_sigtimedwait, &only, &info, &at_once, sizeof only) != signal) {
      finished |= only;
      continue;
    }
    const auto* bytes = reinterpret_cast<const uint8_t*>(&info);
    const auto is_same_timer = [&](const PendingSignal& taken) {
      return info_of(taken).si_code == SI_TIMER && info_of(taken).si_timerid == info.si_timerid;
    };
    // Dequeuing a timer's signal lets the timer fire again, which could go on for ever. So a second
    // signal from the same timer is counted as overruns of the first, and ends the loop.
    const auto earlier = info.si_code == SI_TIMER
                             ? std::find_if(signals_.begin(), signals_.end(), is_same_timer)
                             : signals_.end();
    if (earlier != signals_.end()) {
      siginfo_t both = info_of(*earlier);
      both.si_overrun = static_cast<int>(
          std::min<int64_t>(INT32_MAX, int64_t{both.si_overrun} + 1 + info.si_overrun));
      std::memcpy(earlier->info.data(), &both, sizeof both);
      finished |= only;
      continue;
    }
    signals_.push_back({signal, Bytes(bytes, bytes + sizeof info)});
    if (signal < kFirstQueuedSignal) finished |= only;
  }
}

DequeuedSignals::~DequeuedSignals() {
  for (const PendingSignal& pending : signals_) {
    (queue_ == Queue::kThread ? queue_for_thread : queue_for_process)(info_of(pending));
  }
}

bool has_sender(const siginfo_t& info) {
  return info.si_code == SI_USER || info.si_code == SI_QUEUE || info.si_code == SI_TKILL;
}

bool is_jobs_own_kernel_signal(int signal) {
  return signal == SIGALRM || signal == SIGVTALRM || signal == SIGPROF || signal == SIGIO ||
         signal == SIGURG;
}

siginfo_t restored_info(const PendingSignal& pending, int saved_pid) {
  siginfo_t info = info_of(pending);
  info.si_signo = pending.signal;
  if (has_sender(info) && info.si_pid == saved_pid) info.si_pid = own_pid();
  return info;
}

Status restore_pending_signals(std::span<const PendingSignal> signals, int saved_pid) {
  for (const PendingSignal& pending : signals) {
    CR_TRY(check(queue_for_process(restored_info(pending, saved_pid)), "cannot queue signal ",
                 pending.signal, " again (see ulimit -i)"));
  }
  return {};
}

}  // namespace cr
