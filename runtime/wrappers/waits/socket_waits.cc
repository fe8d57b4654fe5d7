// Wrappers of the blocking calls on sockets. After a signal, the kernel restarts such a call by
// itself unless the socket has a timeout or some bytes have been transferred. See transfers.h. The
// wrappers of accept() also set SO_REUSEADDR on IPv6 connections; free_port_after_close() explains
// why.
#include <poll.h>
#include <sys/socket.h>

#include <netinet/in.h>

#include "runtime/wrappers/common/job_addresses.h"
#include "runtime/wrappers/waits/transfers.h"

namespace cr {

bool await_socket(int fd, Direction direction, const Countdown& countdown) {
  const bool in = direction == Direction::kIn;
  timeval timeout{};
  socklen_t size = sizeof timeout;
  sys(SYS_getsockopt, fd, SOL_SOCKET, in ? SO_RCVTIMEO : SO_SNDTIMEO, &timeout, &size);
  if (to_nanoseconds(timeout) == 0) return true;
  pollfd wanted{fd, static_cast<short>(in ? POLLIN : POLLOUT), 0};
  const timespec left = to_timespec(countdown.left_of(to_nanoseconds(timeout)));
  const int ready = CR_NEXT(ppoll)(&wanted, 1, &left, nullptr);
  if (ready == 0) errno = EAGAIN;
  return ready > 0;
}

namespace {

template <class Function, class... Args>
auto retry_socket_call(Direction direction, int flags, Function function, int fd, Args... args) {
  if ((flags & MSG_DONTWAIT) != 0) return function(fd, args...);
  const Countdown countdown(true);
  return retry_wait([&](bool again) {
    return !again || await_socket(fd, direction, countdown)
               ? mark_spurious_eintr_for_retry([&] { return function(fd, args...); })
               : -1;
  });
}

// Whether the call, if not interrupted, would have transferred all of its buffers.
bool moves_all(int fd, Direction direction, int flags) {
  int type = 0;
  socklen_t size = sizeof type;
  sys(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &size);
  return type == SOCK_STREAM &&
         (direction == Direction::kOut || (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL);
}

// `pieces()` returns the call's buffers. It is called only after the kernel has accepted the
// pointers.
template <class Pieces, class Call>
ssize_t transfer_on_socket(int fd, Direction direction, int flags, Pieces pieces, Call call) {
  if ((flags & MSG_DONTWAIT) != 0) return call();
  Transfer transfer(fd, direction, true);
  const ssize_t done = transfer.make([&] { return mark_spurious_eintr_for_retry(call); });
  if (!transfer.was_cut_short() || !moves_all(fd, direction, flags)) return done;
  return transfer.finish(pieces(), done, [&](void* rest, size_t size) {
    return direction == Direction::kIn ? CR_NEXT(recv)(fd, rest, size, flags)
                                       : CR_NEXT(send)(fd, rest, size, flags & ~MSG_FASTOPEN);
  });
}

// If both ends of a connection over IPv6 are in TIME_WAIT, a restart has no way to end that state,
// and could not bind the listener's port for a minute. So SO_REUSEADDR is set on the accepted
// socket, which makes the state no obstacle. For IPv4, see clear_time_wait() in
// ckpt/state/sockets/tcp/tcp_table.h.
int free_port_after_close(int accepted) {
  sockaddr_in6 local{};
  socklen_t size = sizeof local;
  const int on = 1;
  if (accepted >= 0 && sys(SYS_getsockname, accepted, &local, &size) == 0 &&
      local.sin6_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&local.sin6_addr))
    sys(SYS_setsockopt, accepted, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return accepted;
}

// A restart may come at any moment after the connection is accepted, so the job address of the peer
// is read afresh.
template <class Function, class... Args>
int accept_connection(Function function, int fd, sockaddr* peer, socklen_t* size, Args... args) {
  const bool translates = job.membership.spans_nodes && peer != nullptr && size != nullptr;
  socklen_t room = translates ? *size : 0;
  const int accepted = retry_socket_call(Direction::kIn, 0, function, fd, peer, size, args...);
  if (accepted >= 0 && translates && has_job_addresses()) getpeername(accepted, peer, &room);
  return free_port_after_close(accepted);
}

template <class Function, class Data, class... Args>
ssize_t transfer_buffer(Direction direction, int flags, Function function, int fd, Data* data,
                        size_t size, Args... args) {
  const iovec whole{const_cast<void*>(data), size};
  return transfer_on_socket(
      fd, direction, flags, [&] { return std::span(&whole, 1); },
      [&] { return function(fd, data, size, args...); });
}

template <class Function, class Header>
ssize_t transfer_message(Direction direction, Function function, int fd, Header* message,
                         int flags) {
  const auto pieces = [&] {
    // Received descriptors or credentials end a message, whatever the flags say.
    const bool is_complete = direction == Direction::kIn && message->msg_controllen != 0;
    return std::span<const iovec>(message->msg_iov, is_complete ? 0 : message->msg_iovlen);
  };
  return transfer_on_socket(fd, direction, flags, pieces,
                            [&] { return function(fd, message, flags); });
}

}  // namespace
}  // namespace cr

using namespace cr;

// After an interruption the kernel goes on connecting, and a second connect() waits for the result.
CR_WRAPPER int connect(int fd, const sockaddr* peer, socklen_t size) {
  const NestedWait nested;
  const Countdown countdown(true);
  return retry_wait([&](bool again) {
    const bool goes_on = again && peer->sa_family != AF_UNIX;
    if (goes_on && !await_socket(fd, Direction::kOut, countdown)) {
      return with_errno(errno == EAGAIN ? -EINPROGRESS : -errno);
    }
    return with_real_address(fd, peer, size, [&](const sockaddr* real) {
      return mark_spurious_eintr_for_retry([&] { return CR_NEXT(connect)(fd, real, size); });
    });
  });
}

CR_WRAPPER int accept(int fd, sockaddr* peer, socklen_t* size) {
  return accept_connection(CR_NEXT(accept), fd, peer, size);
}

CR_WRAPPER int accept4(int fd, sockaddr* peer, socklen_t* size, int flags) {
  return accept_connection(CR_NEXT(accept4), fd, peer, size, flags);
}

CR_WRAPPER ssize_t recv(int fd, void* data, size_t size, int flags) {
  return transfer_buffer(Direction::kIn, flags, CR_NEXT(recv), fd, data, size, flags);
}

CR_WRAPPER ssize_t recvfrom(int fd, void* data, size_t size, int flags, sockaddr* peer,
                            socklen_t* peer_size) {
  return transfer_buffer(Direction::kIn, flags, CR_NEXT(recvfrom), fd, data, size, flags, peer,
                         peer_size);
}

// _FORTIFY_SOURCE turns recv() and recvfrom() into these.
CR_WRAPPER ssize_t __recv_chk(int fd, void* data, size_t size, size_t room, int flags) {
  return transfer_buffer(Direction::kIn, flags, CR_NEXT(__recv_chk), fd, data, size, room, flags);
}

CR_WRAPPER ssize_t __recvfrom_chk(int fd, void* data, size_t size, size_t room, int flags,
                                  sockaddr* peer, socklen_t* peer_size) {
  return transfer_buffer(Direction::kIn, flags, CR_NEXT(__recvfrom_chk), fd, data, size, room,
                         flags, peer, peer_size);
}

CR_WRAPPER ssize_t recvmsg(int fd, msghdr* message, int flags) {
  return transfer_message(Direction::kIn, CR_NEXT(recvmsg), fd, message, flags);
}

CR_WRAPPER int recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
  return retry_socket_call(Direction::kIn, flags, CR_NEXT(recvmmsg), fd, messages, count, flags,
                           timeout);
}

CR_WRAPPER ssize_t send(int fd, const void* data, size_t size, int flags) {
  return transfer_buffer(Direction::kOut, flags, CR_NEXT(send), fd, data, size, flags);
}

CR_WRAPPER ssize_t sendto(int fd, const void* data, size_t size, int flags, const sockaddr* peer,
                          socklen_t peer_size) {
  return transfer_buffer(Direction::kOut, flags, CR_NEXT(sendto), fd, data, size, flags, peer,
                         peer_size);
}

CR_WRAPPER ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  return transfer_message(Direction::kOut, CR_NEXT(sendmsg), fd, message, flags);
}

CR_WRAPPER int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
  return retry_socket_call(Direction::kOut, flags, CR_NEXT(sendmmsg), fd, messages, count, flags);
}
