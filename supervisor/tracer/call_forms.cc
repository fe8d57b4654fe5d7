#include "supervisor/tracer/call_forms.h"

#include <linux/futex.h>
#include <sys/socket.h>

#include <algorithm>
#include <climits>

#include "supervisor/tracer/ptrace.h"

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

// A datagram may be shorter than the buffer even with MSG_WAITALL, so only a stream's rest may be
// waited for. The tracer cannot ask for a socket's type, and leaves receiving calls as they are.
std::optional<iovec> rest_of_data(int tid, const SystemCall& call, uint64_t done) {
  if (call.number == SYS_write || call.number == SYS_sendto)
    return rest_of_piece({call.pointer<void>(1), static_cast<size_t>(call.arguments[2])}, done);
  if (call.number == SYS_writev)
    return rest_of_pieces(tid, call.arguments[1], call.integer(2), done);
  if (call.number != SYS_sendmsg) return std::nullopt;
  const msghdr message = read_value<msghdr>(tid, call.arguments[1]).value_or(msghdr{});
  return rest_of_pieces(tid, address_of(message.msg_iov), message.msg_iovlen, done);
}

}  // namespace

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

// The calls on sockets behave so if the socket has a timeout.
bool is_never_restarted(int number) {
  constexpr int kCalls[] = {
      SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_io_getevents,
      SYS_semop,      SYS_semtimedop,  SYS_read,         SYS_readv,           SYS_recvfrom,
      SYS_recvmsg,    SYS_recvmmsg,    SYS_write,        SYS_writev,          SYS_sendto,
      SYS_sendmsg,    SYS_sendmmsg,    SYS_accept,       SYS_accept4,         SYS_connect};
  return std::ranges::count(kCalls, number) != 0;
}

std::optional<SystemCall> rest_of_transfer(int tid, const SystemCall& call, uint64_t done) {
  const std::optional<iovec> rest = rest_of_data(tid, call, done);
  if (!rest) return std::nullopt;
  SystemCall next{SYS_write,
                  {call.arguments[0], syscall_word(rest->iov_base), syscall_word(rest->iov_len)}};
  if (call.number == SYS_sendto || call.number == SYS_sendmsg) {
    next.number = SYS_sendto;
    next.arguments[3] = call.arguments[call.number == SYS_sendto ? 3 : 2];
  }
  return next;
}

}  // namespace cr
