// The kernel gives a signal for the whole process to the main thread, unless that thread blocks it,
// and programs rely on that to interrupt the main thread's wait. Under a tracer, whichever thread
// next leaves a stop takes the signal instead. The tracer then passes it on to the main thread.
#pragma once

#include <csignal>

namespace cr {

// Whether the signal was surely sent to the process, and not to the thread that has taken it.
bool is_for_whole_process(int pid, const siginfo_t& info);

// The signals that are on their way to a main thread, as they first arrived.
class PassedSignals {
 public:
  // Returns false if there is no room.
  bool add(const siginfo_t& info);
  // Replaces `info` by the oldest with the same signal, if there is one.
  bool take(siginfo_t& info);

 private:
  siginfo_t signals_[4] = {};
  size_t count_ = 0;
};

}  // namespace cr
