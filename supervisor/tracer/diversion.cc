#include "supervisor/tracer/diversion.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "ckpt/protocol/tracing.h"
#include "supervisor/tracer/call_forms.h"

namespace cr {
namespace {

constexpr int kSetSyscallDispatch = 59;  // PR_SET_SYSCALL_USER_DISPATCH

bool may_be_regular(int tid, int fd) {
  const unsigned type = type_of_descriptor(tid, fd);
  return type == S_IFREG || type == 0;
}

bool concerns_journal(int tid, const SystemCall& call) {
  switch (call.number) {
    case SYS_openat:
      return (call.integer(2) & (O_CREAT | O_TRUNC)) != 0;
    case SYS_openat2:
    case SYS_mkdirat:
    case SYS_mknodat:
    case SYS_symlinkat:
    case SYS_linkat:
    case SYS_unlinkat:
    case SYS_renameat2:
    case SYS_truncate:
    case SYS_fchmod:
    case SYS_fchmodat:
    case SYS_fchmodat2:
    case SYS_fchown:
    case SYS_fchownat:
    case SYS_setxattr:
    case SYS_fsetxattr:
    case SYS_utimensat:
    case SYS_bind:
    case SYS_close_range:
    case SYS_getdents64:
      return true;
    default:
      const int fd = descriptor_changed_by(call);
      return fd >= 0 && may_be_regular(tid, fd);
  }
}

}  // namespace

bool is_diverted(int tid, const SystemCall& original, const Settings& settings) {
  const SystemCall call = modern_form_of(original);
  const int first = call.integer(0);
  const auto is_trigger = [&](int index) {
    return has_signal(settings.evict_on | settings.save_on, call.integer(index));
  };
  switch (call.number) {
    case SYS_execveat:
    case SYS_exit:
    case SYS_getrusage:
    case SYS_times:
    case SYS_timer_create:
    case SYS_timer_settime:
    case SYS_signalfd:
    case SYS_signalfd4:
    case SYS_mq_notify:
    case SYS_shmget:
    case SYS_semget:
    case SYS_msgget:
    case SYS_readlinkat:
    case SYS_io_uring_setup:
    case SYS_seccomp:
    case SYS_rseq:
    case SYS_sched_setaffinity:
    case SYS_add_key:
    case SYS_keyctl:
    case SYS_modify_ldt:
    case SYS_landlock_restrict_self:
      return true;
    case SYS_getsockopt:
      return call.integer(1) == SOL_SOCKET && call.integer(2) == SO_PEERCRED;
    case SYS_ptrace:
      return first == PTRACE_TRACEME;
    case SYS_prctl:
      return first == PR_SET_SECCOMP || first == PR_SET_PTRACER || first == kSetSyscallDispatch;
    case SYS_rt_sigaction:
      return first == kControlSignal;
    case SYS_sigaltstack:
      return call.arguments[0] != 0;
    case SYS_clock_gettime:
      return first == CLOCK_PROCESS_CPUTIME_ID || first == CLOCK_THREAD_CPUTIME_ID || first < 0;
    case SYS_kill:
      return first < -1 || is_trigger(1);
    case SYS_tkill:
    case SYS_rt_sigqueueinfo:
    case SYS_pidfd_send_signal:
      return is_trigger(1);
    case SYS_tgkill:
    case SYS_rt_tgsigqueueinfo:
      return is_trigger(2);
    default:
      return !settings.no_journal && concerns_journal(tid, call);
  }
}

bool UsedDescriptors::note(const SystemCall& call) {
  const int fd = descriptor_used_by(call);
  if (fd < 0 || fd >= kMarkedPipeLimit || is_used_[fd]) return false;
  is_used_[fd] = true;
  return true;
}

}  // namespace cr
