#include "supervisor/tracer/signal_targets.h"

#include <algorithm>

#include "ckpt/proc/stat.h"

namespace cr {

bool is_for_whole_process(int pid, const siginfo_t& info) {
  constexpr int kFromKernel[] = {SIGALRM, SIGINT, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH, SIGCONT};
  const int signal = info.si_signo;
  switch (info.si_code) {
    case SI_USER:  // The kernel sends these two to the thread that has made the call.
      return signal != SIGPIPE && signal != SIGXFSZ;
    case SI_QUEUE:
      return info.si_pid != pid;
    case SI_TIMER:
      return read_proc_file(pid, "timers").find("/tid.") == String::npos;
    case SI_KERNEL:
      return std::ranges::count(kFromKernel, signal) != 0;
    default:
      return signal == SIGCHLD && info.si_code > 0;
  }
}

bool PassedSignals::add(const siginfo_t& info) {
  if (count_ == std::size(signals_)) return false;
  signals_[count_++] = info;
  return true;
}

bool PassedSignals::take(siginfo_t& info) {
  constexpr int kFirstRealTimeSignal = 32;
  const int signal = info.si_signo;
  siginfo_t* end = signals_ + count_;
  siginfo_t* const found = std::ranges::find(signals_, end, signal, &siginfo_t::si_signo);
  if (found == end) return false;
  info = *found;
  end = std::copy(found + 1, end, found);
  // The kernel has merged the pending copies of an ordinary signal.
  if (signal < kFirstRealTimeSignal)
    end = std::remove_if(signals_, end,
                         [&](const siginfo_t& other) { return other.si_signo == signal; });
  count_ = end - signals_;
  return true;
}

}  // namespace cr
