#include "runtime/injected/diverted_calls.h"

#include <linux/seccomp.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/times.h>
#include <unistd.h>

#include <algorithm>

#include "ckpt/base/stack_text.h"
#include "ckpt/proc/seccomp_program.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/preload.h"
#include "runtime/core/job_log.h"
#include "runtime/core/program_link.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/injected/diverted_file_calls.h"
#include "runtime/injected/release.h"
#include "runtime/injected/signal_entry.h"
#include "runtime/injected/thread_block.h"
#include "runtime/injected/traps.h"
#include "runtime/signals/control_signal.h"
#include "runtime/wrappers/clocks/timer_deadlines.h"
#include "runtime/wrappers/exec/start_program.h"
#include "runtime/wrappers/ids/signal_senders.h"
#include "runtime/wrappers/kernel_state/affinity.h"
#include "runtime/wrappers/kernel_state/seccomp.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"

namespace cr {
namespace {

// The runtime makes these calls on behalf of the job's own.
constexpr int kCallsOfCommands[] = {
    SYS_execveat, SYS_faccessat,     SYS_readlinkat,     SYS_openat,     SYS_mmap,
    SYS_munmap,   SYS_clock_gettime, SYS_arch_prctl,     SYS_getpid,     SYS_gettid,
    SYS_tgkill,   SYS_statx,         SYS_fstat,          SYS_newfstatat, SYS_fcntl,
    SYS_lseek,    SYS_clone,         SYS_rt_sigprocmask, SYS_getxattr};

Trap releasing() {
  leave_job();
  return {.kind = TrapKind::kRelease};
}

// rt_sigprocmask() reads its set before it rejects an invalid first argument.
bool is_readable(uint64_t address) {
  return sys(SYS_rt_sigprocmask, -1, address, nullptr, sizeof(SignalSet)) != -EFAULT;
}

// Whether the runtime would crash on an argument for which the kernel gives EFAULT.
bool has_bad_pointer(const SystemCall& call) {
  const auto is_bad = [&](int index) {
    return call.arguments[index] != 0 && !is_readable(call.arguments[index]);
  };
  switch (call.number) {
    case SYS_sigaltstack:
      return is_bad(0);
    case SYS_signalfd:
    case SYS_signalfd4:
    case SYS_writev:
    case SYS_pwritev:
    case SYS_pwritev2:
    case SYS_bind:
      return is_bad(1);
    case SYS_rt_sigaction:
      return is_bad(1) || is_bad(2);
    case SYS_seccomp:
    case SYS_openat2:
    case SYS_timer_settime:
      return is_bad(2);
    case SYS_splice:
    case SYS_copy_file_range:
    case SYS_execveat:
      return is_bad(3);
    default:
      return false;
  }
}

bool gains_privileges(int directory, const char* path) {
  StackText<PATH_MAX + 32> name;
  if (directory != AT_FDCWD && *path != '/')
    name.add("/proc/thread-self/fd/").add_number(directory).add(*path != '\0' ? "/" : "");
  return read_privileges(name.add(path).c_str()).may_disable_preload();
}

Trap execute(const SystemCall& call, SignalSet mask) {
  const int directory = call.integer(0);
  const char* const given = call.pointer<const char>(1);
  if (const long found = sys(SYS_faccessat, directory, given, F_OK); found == -EFAULT)
    return returning(found);
  const char* const path = resolve_program_link(given);
  // A program that is traced gains no privileges.
  if (gains_privileges(directory, path)) return releasing();
  return returning(start_program(
      path, [&] { return kind_of_program(directory, path); }, call.pointer<char* const>(3),
      {.mask = mask},
      [&](const ProgramSetup& setup) {
        Trap trap{.kind = TrapKind::kBeforeExec};
        trap.word = mask | setup.blocked_signals;
        cr_trap(&trap, kTrapSignal);
        return static_cast<int>(sys(SYS_execveat, directory, path, call.arguments[2],
                                    setup.environment, call.arguments[4]));
      }));
}

Trap install_filter(const SystemCall& call) {
  const auto* program = call.pointer<const sock_fprog>(2);
  const bool is_strict = call.number == SYS_prctl
                             ? call.integer(1) == SECCOMP_MODE_STRICT
                             : call.integer(0) == SECCOMP_SET_MODE_STRICT && call.integer(1) == 0;
  const bool is_filter = call.number == SYS_prctl || call.integer(0) == SECCOMP_SET_MODE_FILTER;
  const auto is_forbidden = [&](int number) {
    return !seccomp_filter_allows({program->filter, program->len}, number);
  };
  if (is_strict ||
      (is_filter && program != nullptr && std::ranges::any_of(kCallsOfCommands, is_forbidden)))
    return releasing();
  return returning(call_seccomp(call));
}

long create_timer(const SystemCall& call) {
  const long result = call.make();
  if (result == 0) note_timer_clock(pointer_to<void>(*call.pointer<int>(2)), call.integer(0));
  return result;
}

// Returns nothing if the call is not one that a wrapper makes as it is.
std::optional<long> call_wrapper(const SystemCall& call) {
  const auto [a, b, c, d, e, f] = call.arguments;
  const int first = call.integer(0);
  switch (call.number) {
    case SYS_kill:
      return kill(first, call.integer(1));
    case SYS_clock_gettime:
      return clock_gettime(first, call.pointer<timespec>(1));
    case SYS_getrusage:
      return getrusage(first, call.pointer<rusage>(1));
    case SYS_times:
      return times(call.pointer<tms>(0));
    case SYS_timer_settime:
      return timer_settime(pointer_to<void>(first), call.integer(1),
                           call.pointer<const itimerspec>(2), call.pointer<itimerspec>(3));
    case SYS_getsockopt:
      return getsockopt(first, call.integer(1), call.integer(2), call.pointer<void>(3),
                        call.pointer<socklen_t>(4));
    case SYS_shmget:
      return shmget(first, b, call.integer(2));
    case SYS_semget:
      return semget(first, call.integer(1), call.integer(2));
    case SYS_msgget:
      return msgget(first, call.integer(1));
    case SYS_readlinkat:
      return readlinkat(first, call.pointer<const char>(1), call.pointer<char>(2), d);
    case SYS_fchown:
      return fchown(first, b, c);
    case SYS_fchownat:
      return fchownat(first, call.pointer<const char>(1), c, d, call.integer(4));
    case SYS_bind:
      return bind(first, call.pointer<sockaddr>(1), call.integer(2));
    default:
      return std::nullopt;
  }
}

}  // namespace

Trap make_diverted_call(const SystemCall& original, SignalSet mask) {
  const SystemCall call = modern_form_of(original);
  const int first = call.integer(0);
  if (has_bad_pointer(call)) return returning(-EFAULT);
  if (const std::optional<long> result = call_wrapper(call)) return returning_like_libc(*result);
  switch (call.number) {
    case SYS_execveat:
      return execute(call, mask);
    case SYS_exit:
      retire_own_thread_block();
      return kRepeatCall;
    case SYS_ptrace:  // PTRACE_TRACEME. A thread can have only one tracer.
      return releasing();
    case SYS_rt_sigaction:
      return returning(exchange_control_action(call));
    case SYS_sigaltstack:
      if (const auto* stack = call.pointer<const stack_t>(0); (stack->ss_flags & SS_DISABLE) == 0)
        note_alternate_stack(stack->ss_size);
      return kRepeatCall;
    case SYS_tkill:
    case SYS_rt_sigqueueinfo:
    case SYS_pidfd_send_signal:
      return returning(call_signal_sender(call, call.integer(1)));
    case SYS_tgkill:
    case SYS_rt_tgsigqueueinfo:
      return returning(call_signal_sender(call, call.integer(2)));
    case SYS_timer_create:
      return returning(create_timer(call));
    case SYS_signalfd:
    case SYS_signalfd4:
      if (call.arguments[1] != 0 && (*call.pointer<SignalSet>(1) & job.membership.triggers()) != 0)
        warn_from_wrapper(SupervisorQuery::Kind::kTracedSignalfd);
      return kRepeatCall;
    case SYS_mq_notify:
      warn_from_wrapper(SupervisorQuery::Kind::kWatchesMessageQueue);
      return kRepeatCall;
    case SYS_io_uring_setup:
      if (job.membership.io_uring) return kRepeatCall;
      tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kAsksForIoUring, 0);
      return returning(-ENOSYS);
    case SYS_prctl:
      return first == PR_SET_SECCOMP ? install_filter(call) : returning(call_prctl(call));
    case SYS_seccomp:
      return install_filter(call);
    case SYS_rseq:
      return returning(call_rseq(call));
    case SYS_sched_setaffinity:
      return returning(call_sched_setaffinity(call));
    case SYS_add_key:
    case SYS_keyctl:
    case SYS_modify_ldt:
    case SYS_landlock_restrict_self:
      return returning(call_and_note_loss(call));
    default:
      return make_diverted_file_call(original);
  }
}

}  // namespace cr
