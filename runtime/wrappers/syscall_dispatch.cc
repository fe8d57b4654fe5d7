// The wrapper of libc's syscall(), through which libraries make the calls that libc has no function
// for. It passes each call to the code that wraps it. It also makes io_uring_setup() fail with
// ENOSYS, unless the job's options allow io_uring. The entry point is in x86_64/system_call.S.
#include "ckpt/sys/system_call.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <unistd.h>

#include "ckpt/protocol/supervisor_link.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/files/contents.h"
#include "runtime/wrappers/files/system_calls.h"
#include "runtime/wrappers/ids/signal_senders.h"
#include "runtime/wrappers/kernel_state/affinity.h"
#include "runtime/wrappers/kernel_state/seccomp.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"
#include "runtime/wrappers/waits/signalfd_filter.h"
#include "runtime/wrappers/waits/transfers.h"

namespace cr {

extern "C" long cr_libc_result(long result) {
  return is_error(result) ? with_errno(result) : result;
}

namespace {

long kernel_result(long libc_result) { return libc_result == -1 ? -errno : libc_result; }

// Repeats a wait while one of ckpt's signals is the cause of its EINTR. The argument at `index` is
// a timeout that the kernel does not update, so each retry gets the time that is left.
template <class Timeout>
long retry_raw_wait(SystemCall call, int index, Timeout timeout) {
  const NestedWait nested;
  return kernel_result(retry_wait_for(timeout, [&](Timeout left) {
    call.arguments[index] = syscall_word(left);
    return cr_libc_result(call.make());
  }));
}

long retry_raw_wait(const SystemCall& call) {
  const NestedWait nested;
  return kernel_result(retry_wait([&](bool) { return cr_libc_result(call.make()); }));
}

long retry_raw_wait_with_timespec(const SystemCall& call, int index) {
  return retry_raw_wait(call, index, call.pointer<const timespec>(index));
}

// The kernel restarts a futex wait by itself unless it has a timeout.
long wait_on_futex(SystemCall call) {
  const int command = call.integer(1) & FUTEX_CMD_MASK;
  const auto* timeout = call.pointer<const timespec>(3);
  if (command == FUTEX_WAIT && timeout != nullptr) return retry_raw_wait_with_timespec(call, 3);
  if (command != FUTEX_WAIT_BITSET || timeout == nullptr) return call.make();
  const clockid_t clock =
      (call.integer(1) & FUTEX_CLOCK_REALTIME) != 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
  const NestedWait nested;
  return kernel_result(retry_wait_until(clock, timeout, [&](const timespec* deadline) {
    call.arguments[3] = syscall_word(deadline);
    return cr_libc_result(call.make());
  }));
}

// Avoids libc's write(), because allocators and sanitizers use syscall() to stay out of that
// function.
long write_raw(const SystemCall& call) {
  const int fd = call.integer(0);
  const auto move = [&](const void* data, size_t size) {
    return record_write(write_to(fd, nullptr, size),
                        [&] { return cr_libc_result(sys(SYS_write, fd, data, size)); });
  };
  Transfer transfer(fd, Direction::kOut, false);
  const ssize_t done =
      transfer.make([&] { return move(call.pointer<void>(1), call.arguments[2]); });
  if (!transfer.was_cut_short()) return kernel_result(done);
  return transfer.finish(call.pointer<void>(1), call.arguments[2], done, move);
}

long exchange_action(const SystemCall& call) {
  const int signal = call.integer(0);
  if (!has_signal(job.membership.triggers(), signal) || call.arguments[3] != sizeof(SignalSet)) {
    return call.make();
  }
  exchange_trigger_action(signal, call.pointer<const KernelSigaction>(1),
                          call.pointer<KernelSigaction>(2));
  return 0;
}

// An io_uring cannot be saved. libuv is known to fall back to ordinary I/O on ENOSYS, and so do
// most other callers, but `ckpt try` does not vouch for them.
long refuse_io_uring() {
  if (dlsym(RTLD_DEFAULT, "uv_version") != nullptr) return -ENOSYS;
  dlerror();
  tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kAsksForIoUring, 0);
  return -ENOSYS;
}

long dispatch(const SystemCall& call) {
  switch (call.number) {
    case SYS_io_uring_setup:
      return job.membership.io_uring ? call.make() : refuse_io_uring();
    case SYS_rt_sigaction:
      return exchange_action(call);
    case SYS_futex:
      return wait_on_futex(call);
    case SYS_pause:
    case SYS_rt_sigsuspend:
    case SYS_select:
    case SYS_pselect6:
    case SYS_ppoll:
      return retry_raw_wait(call);
    case SYS_poll:
      return retry_raw_wait(call, 2, call.integer(2));
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return retry_raw_wait(call, 3, call.integer(3));

    // These go to the runtime's wrappers of the same name.
    case SYS_nanosleep:
      return kernel_result(nanosleep(call.pointer<timespec>(0), call.pointer<timespec>(1)));
    case SYS_clock_nanosleep:
      return -clock_nanosleep(call.integer(0), call.integer(1), call.pointer<timespec>(2),
                              call.pointer<timespec>(3));
    case SYS_kill:
      return kernel_result(kill(call.integer(0), call.integer(1)));
    case SYS_signalfd:
    case SYS_signalfd4:
      may_have_signalfd = true;
      return call.make();
    case SYS_read:
      return may_have_signalfd && is_signalfd(call.integer(0))
                 ? kernel_result(
                       read_descriptor(call.integer(0), call.pointer<void>(1), call.arguments[2]))
                 : call.make();
    case SYS_write:
      return write_raw(call);
    case SYS_tkill:
    case SYS_rt_sigqueueinfo:
    case SYS_pidfd_send_signal:
      return call_signal_sender(call, call.integer(1));
    case SYS_tgkill:
    case SYS_rt_tgsigqueueinfo:
      return call_signal_sender(call, call.integer(2));
    case SYS_prctl:
      return call_prctl(call);
    case SYS_seccomp:
      return call_seccomp(call);
    case SYS_rseq:
      return call_rseq(call);
    case SYS_sched_setaffinity:
      return call_sched_setaffinity(call);
    case SYS_add_key:
    case SYS_keyctl:
    case SYS_modify_ldt:
    case SYS_landlock_restrict_self:
      return call_and_note_loss(call);
    default: {
      const std::optional<long> result = make_file_call(call);
      return result ? *result : call.make();
    }
  }
}

}  // namespace

// Does not use CR_NEXT, because an allocator may call syscall() while dlsym() is allocating.
extern "C" long cr_wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) {
  const SystemCall call{static_cast<int>(number), {a, b, c, d, e, f}};
  return cr_libc_result(job.active ? dispatch(call) : call.make());
}

}  // namespace cr
