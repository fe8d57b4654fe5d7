// Saves and restores signal handlers and pending signals. Signal masks and alternate stacks are not
// here, because each thread's saved signal frame holds them.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

struct SignalAction {
  int signal = 0;
  KernelSigaction action;

  template <class V>
  void fields(V& v) {
    v(1, "signal", signal);
    v(2, "handler", action.handler);
    v(3, "flags", action.flags);
    v(4, "restorer", action.restorer);
    v(5, "mask", action.mask);
  }
};

struct PendingSignal {
  int signal = 0;
  Bytes info;  // The bytes of the kernel's siginfo_t.

  template <class V>
  void fields(V& v) {
    v(1, "signal", signal);
    v(2, "info", info);
  }
};

// Only actions that differ from the default are captured. Restoring resets all other signals,
// except that SIGHUP stays ignored if the restart runs under nohup.
Vector<SignalAction> capture_signal_actions();
Status restore_signal_actions(std::span<const SignalAction> actions);

// Returns the signals that are pending for one thread of the calling process.
Result<SignalSet> pending_for_thread(int tid);

// Dequeues the pending signals of the calling thread or process, which is the only way to read
// their siginfo. The control signal is left pending. The destructor queues them again in the same
// order. All signals must be blocked.
class DequeuedSignals {
 public:
  enum class Queue : uint8_t { kThread, kProcess };

  explicit DequeuedSignals(Queue queue) : queue_(queue) {}
  DequeuedSignals(const DequeuedSignals&) = delete;
  DequeuedSignals& operator=(const DequeuedSignals&) = delete;
  ~DequeuedSignals();

  // Take the thread's queue before the process's queue, because the kernel dequeues in that order.
  Status take();
  const Vector<PendingSignal>& signals() const { return signals_; }

 private:
  Queue queue_;
  Vector<PendingSignal> signals_;
};

// Whether a process has sent the signal, so that si_pid is meaningful.
bool has_sender(const siginfo_t& info);

// The kernel sends these signals for the job's own timers and descriptors. Its other signals come
// from a terminal or a resource limit, and count as from outside.
bool is_jobs_own_kernel_signal(int signal);

// Returns the siginfo to queue at a restart. If the process sent the signal to itself, the sender
// changes from `saved_pid` to the present process id.
siginfo_t restored_info(const PendingSignal& pending, int saved_pid);

// Queues the saved signals for the calling process.
Status restore_pending_signals(std::span<const PendingSignal> signals, int saved_pid);

}  // namespace cr
