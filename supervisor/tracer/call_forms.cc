#include "supervisor/tracer/call_forms.h"

#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <climits>

#include "ckpt/base/stack_text.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/tracing.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"
#include "supervisor/tracer/ptrace.h"

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif

namespace cr {
namespace {

using Form = TimeoutArgument::Form;

std::optional<TimeoutArgument> timeout_of_sleep(const SystemCall& call) {
  const int clock = call.integer(0);
  if ((call.integer(1) & TIMER_ABSTIME) != 0) {
    if (clock != CLOCK_MONOTONIC) return std::nullopt;
    return TimeoutArgument{2, Form::kMonotonicTime};
  }
  if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME && clock != CLOCK_BOOTTIME)
    return std::nullopt;
  return TimeoutArgument{2, Form::kDuration};
}

std::optional<TimeoutArgument> timeout_of_futex(const SystemCall& call) {
  const int operation = call.integer(1) & ~FUTEX_PRIVATE_FLAG;
  if (operation == FUTEX_WAIT_BITSET) return TimeoutArgument{3, Form::kMonotonicTime};
  if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT) return TimeoutArgument{3, Form::kDuration};
  return std::nullopt;
}

std::optional<iovec> rest_of_piece(iovec piece, uint64_t done) {
  if (done >= piece.iov_len) return std::nullopt;
  return iovec{static_cast<char*>(piece.iov_base) + done, piece.iov_len - done};
}

std::optional<iovec> rest_of_pieces(int tid, uint64_t address, size_t count, uint64_t done) {
  for (size_t i = 0; i < std::min<size_t>(count, IOV_MAX); i++) {
    const std::optional<iovec> piece = read_value<iovec>(tid, address + i * sizeof(iovec));
    if (!piece) break;
    if (done < piece->iov_len) return rest_of_piece(*piece, done);
    done -= piece->iov_len;
  }
  return std::nullopt;
}

// The kernel has pidfd_getfd() from Linux 5.6.
template <class T>
std::optional<T> socket_option_of(int tid, int fd, int option) {
  const Fd process(sys(SYS_pidfd_open, read_status_number(tid, "Tgid"), 0));
  const Fd copy(sys(SYS_pidfd_getfd, process.get(), fd, 0));
  T value{};
  socklen_t size = sizeof value;
  if (sys(SYS_getsockopt, copy.get(), SOL_SOCKET, option, &value, &size) < 0) return std::nullopt;
  return value;
}

// /dev/zero and /dev/urandom fill the whole buffer unless a signal comes.
bool is_memory_device(int tid, int fd) {
  return type_of_descriptor(tid, fd) == S_IFCHR &&
         major(status_of(cat("/proc/", tid, "/fd/", fd)).value_or({}).st_rdev) == 1;
}

// A datagram may be shorter than the buffer even with MSG_WAITALL.
bool waits_for_all(int tid, int fd, int flags) {
  return (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL &&
         socket_option_of<int>(tid, fd, SO_TYPE) == SOCK_STREAM;
}

bool has_message(const SystemCall& call) {
  return call.number == SYS_sendmsg || call.number == SYS_recvmsg;
}

std::optional<iovec> rest_of_data(int tid, const SystemCall& call, uint64_t done) {
  if (call.number == SYS_writev)
    return rest_of_pieces(tid, call.arguments[1], call.integer(2), done);
  if (has_message(call)) {
    const msghdr message = read_value<msghdr>(tid, call.arguments[1]).value_or(msghdr{});
    return rest_of_pieces(tid, address_of(message.msg_iov), message.msg_iovlen, done);
  }
  const int buffer = call.number == SYS_getrandom ? 0 : 1;
  return rest_of_piece(
      {call.pointer<void>(buffer), static_cast<size_t>(call.arguments[buffer + 1])}, done);
}

}  // namespace

unsigned type_of_descriptor(int tid, int fd) {
  StackText<48> path;
  return type_of_file(AT_FDCWD,
                      path.add("/proc/").add_number(tid).add("/fd/").add_number(fd).c_str(), 0);
}

std::optional<TimeoutArgument> timeout_of(const SystemCall& call) {
  switch (call.number) {
    case SYS_poll:
      return TimeoutArgument{2, Form::kMilliseconds};
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return TimeoutArgument{3, Form::kMilliseconds};
    case SYS_nanosleep:
      return TimeoutArgument{0, Form::kDuration};
    case SYS_rt_sigtimedwait:
      return TimeoutArgument{2, Form::kDuration};
    case SYS_epoll_pwait2:
    case SYS_semtimedop:
      return TimeoutArgument{3, Form::kDuration};
    case SYS_io_getevents:
      return TimeoutArgument{4, Form::kDuration};
    case SYS_clock_nanosleep:
      return timeout_of_sleep(call);
    case SYS_futex:
      return timeout_of_futex(call);
    default:
      return std::nullopt;
  }
}

std::optional<int> remainder_index_of(const SystemCall& call) {
  if (call.number == SYS_nanosleep) return 1;
  if (call.number == SYS_clock_nanosleep && (call.integer(1) & TIMER_ABSTIME) == 0) return 3;
  return std::nullopt;
}

bool is_never_restarted(const SystemCall& call) {
  constexpr int kCalls[] = {SYS_epoll_wait,      SYS_epoll_pwait,  SYS_epoll_pwait2,
                            SYS_rt_sigtimedwait, SYS_io_getevents, SYS_semop,
                            SYS_semtimedop};
  return std::ranges::count(kCalls, call.number) != 0 || socket_wait_of(call).has_value();
}

std::optional<SocketWait> socket_wait_of(const SystemCall& call) {
  constexpr int kInput[] = {SYS_read,     SYS_readv,  SYS_recvfrom, SYS_recvmsg,
                            SYS_recvmmsg, SYS_accept, SYS_accept4};
  constexpr int kOutput[] = {SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg};
  if (call.number == SYS_connect) return SocketWait::kOut;
  if (std::ranges::count(kOutput, call.number) != 0) return SocketWait::kOut;
  if (std::ranges::count(kInput, call.number) != 0) return SocketWait::kIn;
  return std::nullopt;
}

std::optional<int64_t> socket_timeout_of(int tid, const SystemCall& call) {
  const std::optional<SocketWait> wait = socket_wait_of(call);
  if (!wait || call.number == SYS_connect) return std::nullopt;
  const timeval time =
      socket_option_of<timeval>(tid, call.integer(0),
                                wait == SocketWait::kOut ? SO_SNDTIMEO : SO_RCVTIMEO)
          .value_or(timeval{});
  const int64_t timeout = to_nanoseconds(timespec{time.tv_sec, time.tv_usec * kMicrosecond});
  return timeout > 0 ? std::optional(timeout) : std::nullopt;
}

std::optional<int> signal_set_index_of(const SystemCall& call) {
  if (call.number == SYS_rt_sigtimedwait || call.number == SYS_rt_sigsuspend) return 0;
  if (call.number == SYS_ppoll) return 3;
  if (call.number == SYS_epoll_pwait || call.number == SYS_epoll_pwait2) return 4;
  return std::nullopt;
}

std::optional<SystemCall> rest_of_transfer(int tid, const SystemCall& call, uint64_t done) {
  constexpr int kCalls[] = {SYS_write, SYS_writev,   SYS_sendto,  SYS_sendmsg,
                            SYS_read,  SYS_recvfrom, SYS_recvmsg, SYS_getrandom};
  if (std::ranges::count(kCalls, call.number) == 0) return std::nullopt;
  const std::optional<iovec> rest = rest_of_data(tid, call, done);
  if (!rest) return std::nullopt;
  const int fd = call.integer(0);
  const long data = syscall_word(rest->iov_base);
  const long size = syscall_word(rest->iov_len);
  const int flags = call.integer(has_message(call) ? 2 : 3);
  switch (call.number) {
    case SYS_getrandom:
      return SystemCall{SYS_getrandom, {data, size, call.arguments[2]}};
    case SYS_read:
      if (!is_memory_device(tid, fd)) return std::nullopt;
      return SystemCall{SYS_read, {fd, data, size}};
    case SYS_recvfrom:
    case SYS_recvmsg:
      if (!waits_for_all(tid, fd, flags)) return std::nullopt;
      return SystemCall{SYS_recvfrom, {fd, data, size, flags}};
    case SYS_sendto:
    case SYS_sendmsg:
      return SystemCall{SYS_sendto, {fd, data, size, flags | MSG_NOSIGNAL}};
    default:
      const unsigned type = type_of_descriptor(tid, fd);
      if (type == S_IFSOCK) return SystemCall{SYS_sendto, {fd, data, size, MSG_NOSIGNAL}};
      if (type != S_IFIFO && type != S_IFCHR) return std::nullopt;
      return SystemCall{SYS_write, {fd, data, size}};
  }
}

}  // namespace cr
