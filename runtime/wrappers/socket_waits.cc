// The kernel restarts a socket call by itself, unless the socket has a timeout.
#include <poll.h>
#include <sys/socket.h>

#include "runtime/wrappers/waits.h"

namespace cr {
namespace {

enum class Direction : uint8_t { kIn, kOut };

// The call itself would begin the whole timeout again. False with errno set if it is not to be
// made.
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

template <class Function, class... Args>
auto persist_on_socket(Direction direction, int flags, Function function, int fd, Args... args) {
  if ((flags & MSG_DONTWAIT) != 0) return function(fd, args...);
  const Countdown countdown(true);
  return persist([&](bool again) {
    return !again || await_socket(fd, direction, countdown) ? function(fd, args...) : -1;
  });
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int accept(int fd, sockaddr* peer, socklen_t* size) {
  return persist_on_socket(Direction::kIn, 0, CR_NEXT(accept), fd, peer, size);
}

CR_WRAPPER int accept4(int fd, sockaddr* peer, socklen_t* size, int flags) {
  return persist_on_socket(Direction::kIn, 0, CR_NEXT(accept4), fd, peer, size, flags);
}

CR_WRAPPER ssize_t recv(int fd, void* data, size_t size, int flags) {
  return persist_on_socket(Direction::kIn, flags, CR_NEXT(recv), fd, data, size, flags);
}

CR_WRAPPER ssize_t recvfrom(int fd, void* data, size_t size, int flags, sockaddr* peer,
                            socklen_t* peer_size) {
  return persist_on_socket(Direction::kIn, flags, CR_NEXT(recvfrom), fd, data, size, flags, peer,
                           peer_size);
}

// _FORTIFY_SOURCE turns the two above into these.
CR_WRAPPER ssize_t __recv_chk(int fd, void* data, size_t size, size_t room, int flags) {
  return persist_on_socket(Direction::kIn, flags, CR_NEXT(__recv_chk), fd, data, size, room, flags);
}

CR_WRAPPER ssize_t __recvfrom_chk(int fd, void* data, size_t size, size_t room, int flags,
                                  sockaddr* peer, socklen_t* peer_size) {
  return persist_on_socket(Direction::kIn, flags, CR_NEXT(__recvfrom_chk), fd, data, size, room,
                           flags, peer, peer_size);
}

CR_WRAPPER ssize_t recvmsg(int fd, msghdr* message, int flags) {
  return persist_on_socket(Direction::kIn, flags, CR_NEXT(recvmsg), fd, message, flags);
}

CR_WRAPPER int recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
  return persist_on_socket(Direction::kIn, flags, CR_NEXT(recvmmsg), fd, messages, count, flags,
                           timeout);
}

CR_WRAPPER ssize_t send(int fd, const void* data, size_t size, int flags) {
  return persist_on_socket(Direction::kOut, flags, CR_NEXT(send), fd, data, size, flags);
}

CR_WRAPPER ssize_t sendto(int fd, const void* data, size_t size, int flags, const sockaddr* peer,
                          socklen_t peer_size) {
  return persist_on_socket(Direction::kOut, flags, CR_NEXT(sendto), fd, data, size, flags, peer,
                           peer_size);
}

CR_WRAPPER ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  return persist_on_socket(Direction::kOut, flags, CR_NEXT(sendmsg), fd, message, flags);
}

CR_WRAPPER int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
  return persist_on_socket(Direction::kOut, flags, CR_NEXT(sendmmsg), fd, messages, count, flags);
}
