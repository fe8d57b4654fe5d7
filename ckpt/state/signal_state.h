// Signal handlers and pending signals. Masks and alternate stacks are in the threads' signal
// frames.
#pragma once

#include "ckpt/sys/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

struct SignalAction {
  int signal = 0;
  KernelAction action;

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
  Bytes info;  // The kernel's siginfo.

  template <class V>
  void fields(V& v) {
    v(1, "signal", signal);
    v(2, "info", info);
  }
};

// Lists only those that differ from the default; restoring resets the others.
Vector<SignalAction> capture_signal_actions();
Status restore_signal_actions(std::span<const SignalAction> actions);

// Those addressed to one thread of the calling process.
Result<SignalSet> pending_for_thread(int tid);

// Signals can be read only by taking them. This holds those of the calling thread, or of its
// process, and queues them again in the same order when it is dropped. All signals must be blocked.
class TakenSignals {
 public:
  enum class Queue : uint8_t { kThread, kProcess };

  explicit TakenSignals(Queue queue) : queue_(queue) {}
  TakenSignals(const TakenSignals&) = delete;
  TakenSignals& operator=(const TakenSignals&) = delete;
  ~TakenSignals();

  // The thread's own must be taken before those of the process.
  Status take();
  const Vector<PendingSignal>& signals() const { return signals_; }

 private:
  Queue queue_;
  Vector<PendingSignal> signals_;
};

bool has_sender(const siginfo_t& info);

// A signal that the process sent to itself as `saved_pid` comes from its present id.
siginfo_t restored_info(const PendingSignal& pending, int saved_pid);

// Queues them for the calling process.
Status restore_pending_signals(std::span<const PendingSignal> signals, int saved_pid);

}  // namespace cr
