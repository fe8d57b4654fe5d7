#include "ckpt/protocol/tracing.h"

#include <linux/fs.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/signals.h"
#include "ckpt/sys/task.h"

namespace cr {

int descriptor_changed_by(const SystemCall& call) {
  const auto only_if = [&](bool changes, int index) { return changes ? call.integer(index) : -1; };
  switch (call.number) {
    case SYS_write:
    case SYS_pwrite64:
    case SYS_writev:
    case SYS_pwritev:
    case SYS_pwritev2:
    case SYS_sendfile:
    case SYS_ftruncate:
    case SYS_fallocate:
    case SYS_close:
      return call.integer(0);
    case SYS_dup3:
      return call.integer(1);
    case SYS_copy_file_range:
    case SYS_splice:
      return call.integer(2);
    case SYS_fcntl:
      return only_if(call.integer(1) == F_SETFL, 0);
    case SYS_ioctl:
      return only_if(call.integer(1) == FICLONE || call.integer(1) == FICLONERANGE, 0);
    case SYS_mmap:
      return only_if((call.integer(3) & (MAP_SHARED | MAP_ANONYMOUS)) == MAP_SHARED, 4);
    default:
      return -1;
  }
}

int descriptor_used_by(const SystemCall& call) {
  constexpr int kCalls[] = {SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_splice};
  return std::ranges::count(kCalls, call.number) != 0 ? call.integer(0) : -1;
}

unsigned type_of_file(int directory, const char* path, int at_flags) {
  struct statx found {};
  if (sys(SYS_statx, directory, path, at_flags | AT_STATX_DONT_SYNC, STATX_TYPE, &found) < 0)
    return 0;
  return found.stx_mode & S_IFMT;
}

String explain_refused_trace(int tid) {
  const int tracer = read_status_number(tid, "TracerPid");
  if (tracer != 0) {
    return cat("a debugger holds the process: ", quote(read_stat(tracer).value_or({}).name),
               " (process ", tracer, "); go without the debugger");
  }
  const String scope = read_file("/proc/sys/kernel/yama/ptrace_scope").value_or({});
  const bool is_yama =
      scope.starts_with('2') || scope.starts_with('3') ||
      (scope.starts_with('1') && check_ancestry(tid, own_pid()) == Ancestry::kUnrelated);
  return cat("this host forbids ptrace (",
             is_yama ? cat("kernel.yama.ptrace_scope is ", scope[0])
                     : "by a seccomp filter or a security module",
             "); use a host that allows it");
}

Status probe_tracing() {
  const SignalsBlocked blocked;
  Fd reader;
  Fd writer;
  CR_TRY(open_pipe(reader, writer));
  const long child = raw_fork(0);
  CR_TRY(check(child, "cannot start a process"));
  if (child == 0) {
    writer.close();
    wait_readable(reader.get(), -1);
    exit_process(0);
  }
  Status status;
  if (forced("no-ptrace") || sys(SYS_ptrace, PTRACE_SEIZE, child, 0, 0) < 0)
    status = failure(explain_refused_trace(static_cast<int>(child)));
  sys(SYS_kill, child, SIGKILL);
  sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  // A tracer gets SIGCHLD whatever the child's exit signal is.
  const SignalSet child_signal = signal_bit(SIGCHLD);
  const timespec at_once{};
  sys(SYS_rt_sigtimedwait, &child_signal, nullptr, &at_once, sizeof child_signal);
  return status;
}

}  // namespace cr
