#include "supervisor/tracer/taken_triggers.h"

#include <sys/signalfd.h>

#include "ckpt/sys/file.h"
#include "supervisor/tracer/ptrace.h"

namespace cr {
namespace {

// This spares most reads of files a look at the descriptor. Few signals are ever pending at once.
constexpr size_t kMostSignalsPerRead = 31;

bool filter_signalfd(int tid, Registers& registers, SignalSet triggers,
                     FunctionRef<bool(const siginfo_t&)> divert) {
  const SystemCall call = registers.call();
  const auto size = static_cast<size_t>(registers.result());
  if (size % sizeof(signalfd_siginfo) != 0 ||
      size > kMostSignalsPerRead * sizeof(signalfd_siginfo) ||
      read_link(cat("/proc/", tid, "/fd/", call.integer(0))).value_or({}) !=
          "anon_inode:[signalfd]")
    return false;
  Vector<signalfd_siginfo> signals(size / sizeof(signalfd_siginfo));
  if (!read_memory(tid, call.arguments[1], signals.data(), size)) return false;
  const size_t diverted = std::erase_if(signals, [&](const signalfd_siginfo& taken) {
    siginfo_t info{.si_signo = static_cast<int>(taken.ssi_signo), .si_code = taken.ssi_code};
    info.si_pid = static_cast<int>(taken.ssi_pid);
    return has_signal(triggers, info.si_signo) && divert(info);
  });
  if (diverted == 0) return false;
  const size_t left = signals.size() * sizeof(signalfd_siginfo);
  write_memory(tid, call.arguments[1], signals.data(), left);
  registers.set_result(left != 0 ? static_cast<long>(left) : -EINTR);
  return true;
}

}  // namespace

bool hide_taken_triggers(int tid, Registers& registers, SignalSet triggers,
                         FunctionRef<bool(const siginfo_t&)> divert) {
  if (!registers.is_at_call() || registers.result() <= 0) return false;
  const SystemCall call = registers.call();
  if (call.number == SYS_read) return filter_signalfd(tid, registers, triggers, divert);
  if (call.number != SYS_rt_sigtimedwait ||
      !has_signal(triggers, static_cast<int>(registers.result())))
    return false;
  const std::optional<siginfo_t> info = read_value<siginfo_t>(tid, call.arguments[1]);
  if (!info || !divert(*info)) return false;
  registers.set_result(-EINTR);
  return true;
}

}  // namespace cr
