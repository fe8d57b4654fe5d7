// Small functions that query a descriptor with poll(), ioctl() and fcntl().
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "ckpt/base/containers.h"
#include "ckpt/base/function_ref.h"
#include "ckpt/sys/syscall.h"

namespace cr {

inline bool poll_for(int fd, short events, int milliseconds = 0) {
  pollfd request{fd, events, 0};
  sys(SYS_poll, &request, 1, milliseconds);
  return (request.revents & events) != 0;
}

// Returns the int that an ioctl yields, or 0 if the ioctl fails.
inline size_t ioctl_count(int fd, unsigned long request) {
  int count = 0;
  return sys(SYS_ioctl, fd, request, &count) < 0 || count < 0 ? 0 : count;
}

inline size_t unread_bytes(int fd) { return ioctl_count(fd, FIONREAD); }

// Sets O_NONBLOCK until the result is destroyed.
inline auto without_blocking(int fd) {
  const long flags = sys(SYS_fcntl, fd, F_GETFL);
  sys(SYS_fcntl, fd, F_SETFL, flags | O_NONBLOCK);
  return AtScopeExit([=] { sys(SYS_fcntl, fd, F_SETFL, flags); });
}

// Returns the bytes of a structure whose layout the kernel defines.
template <class T>
Bytes raw_bytes(const T& value) {
  const auto* first = reinterpret_cast<const uint8_t*>(&value);
  return Bytes(first, first + sizeof value);
}

}  // namespace cr
