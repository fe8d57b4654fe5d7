// Signal actions and masks through raw system calls. glibc's functions refuse to touch the control
// signal.
#pragma once

#include <csignal>
#include <cstdint>

#include "ckpt/sys/syscall.h"

namespace cr {

using SignalSet = uint64_t;  // Bit N - 1 stands for signal N.

inline constexpr int kLastSignal = 64;
inline constexpr SignalSet kAllSignals = ~SignalSet{0};

// The signal that carries requests to a job. glibc reserves it for setuid() and never lets a
// program block it, so it reaches every thread.
inline constexpr int kControlSignal = 33;

constexpr SignalSet signal_bit(int signal) { return SignalSet{1} << (signal - 1); }

constexpr bool has_signal(SignalSet set, int signal) {
  return signal >= 1 && signal <= kLastSignal && (set & signal_bit(signal)) != 0;
}

// The argument of rt_sigaction, which differs from glibc's struct sigaction.
struct KernelSigaction {
  uint64_t handler = 0;
  uint64_t flags = 0;
  uint64_t restorer = 0;
  SignalSet mask = 0;
};
static_assert(sizeof(KernelSigaction) == 32);

inline constexpr uint64_t kDefaultHandler = 0;
inline constexpr uint64_t kIgnoreHandler = 1;

inline KernelSigaction get_action(int signal) {
  KernelSigaction action;
  sys(SYS_rt_sigaction, signal, nullptr, &action, sizeof(SignalSet));
  return action;
}

inline long set_action(int signal, const KernelSigaction& action) {
  return sys(SYS_rt_sigaction, signal, &action, nullptr, sizeof(SignalSet));
}

// `how` is SIG_BLOCK, SIG_UNBLOCK or SIG_SETMASK. Returns the previous mask.
inline SignalSet change_signal_mask(int how, SignalSet set) {
  SignalSet previous = 0;
  sys(SYS_rt_sigprocmask, how, &set, &previous, sizeof(SignalSet));
  return previous;
}

// Blocks signals in the calling thread until the end of the scope.
class [[nodiscard]] SignalsBlocked {
 public:
  explicit SignalsBlocked(SignalSet set = kAllSignals)
      : previous_(change_signal_mask(SIG_BLOCK, set)) {}
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { change_signal_mask(SIG_SETMASK, previous_); }

  SignalSet previous() const { return previous_; }

 private:
  SignalSet previous_;
};

}  // namespace cr
