#include "ckpt/state/sockets/tcp/buffer_size.h"

#include <netinet/in.h>

#include <algorithm>

#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr int kUsualLargestBuffer = 2 * 212992;

int largest_value(int option) {
  const Fd probe = new_socket(AF_INET, SOCK_STREAM).value_or({});
  set_int_option(probe.get(), SOL_SOCKET, option, INT32_MAX / 2);
  return int_option(probe.get(), SOL_SOCKET, option);
}

// Returns the largest buffer size that setsockopt() grants.
int largest_settable(int option) {
  const int largest = largest_value(option);
  return forced("no-large-buffers") ? std::min(largest, kUsualLargestBuffer) : largest;
}

}  // namespace

// The kernel's bookkeeping takes up a share of each buffer.
size_t send_room(int fd) {
  return std::max(int_option(fd, SOL_SOCKET, SO_SNDBUF), largest_settable(SO_SNDBUF)) / size_t{64} *
         63;
}

size_t receive_room(int fd) {
  const bool may_be_fixed =
      buffer_locks(fd) < 0 && int_option(fd, SOL_SOCKET, SO_RCVBUF) <= largest_settable(SO_RCVBUF);
  return std::max(may_be_fixed ? 0 : largest_value(SO_RCVLOWAT), largest_settable(SO_RCVBUF)) /
         size_t{4} * 3;
}

// The kernel sizes the buffer by the congestion window, which grows fast with loopback's large
// segments. It never shrinks the buffer again, not even when the connection is dissolved.
void tune_up_send_buffer(int fd, int family) {
  constexpr size_t kPiece = 4 * kMiB;
  constexpr int kRounds = 16;
  const Endpoint loopback = Endpoint::ipv4_loopback();
  const Fd listener = new_socket(AF_INET, SOCK_STREAM).value_or({});
  if (bind_to(listener.get(), loopback.address(AF_INET)) < 0 ||
      sys(SYS_listen, listener.get(), 1) < 0 ||
      connect_and_wait(fd, Endpoint::of(local_address(listener.get())).address(family)) < 0)
    return;
  const Fd reader = accept_from(listener.get()).value_or({});
  const Bytes zeros(kPiece);
  for (int round = 0; round < kRounds; round++) {
    ByteView rest = zeros;
    send_some(fd, rest);
    while (sys(SYS_recvfrom, reader.get(), nullptr, kPiece, MSG_DONTWAIT | MSG_TRUNC, 0, 0) > 0) {
    }
  }
  disconnect(fd);
}

TemporaryBufferSize::TemporaryBufferSize(int fd, int option)
    : fd_(fd), option_(option), size_(size()), locks_(buffer_locks(fd)) {}

TemporaryBufferSize::TemporaryBufferSize(TemporaryBufferSize&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)),
      option_(other.option_),
      size_(other.size_),
      locks_(other.locks_),
      fixed_(other.fixed_) {}

TemporaryBufferSize::~TemporaryBufferSize() {
  if (fd_ < 0) return;
  // Setting a size turns off auto-tuning, which only a kernel with SO_BUF_LOCK can turn on again.
  if (size() != size_ && (locks_ >= 0 || fixed_))
    set_size(std::min(size_, largest_settable(option_)));
  if (locks_ >= 0) set_int_option(fd_, SOL_SOCKET, kBufferLock, locks_);
}

// Before Linux 5.14 the lock cannot be released again, so it is set only if the buffer could still
// be enlarged with setsockopt().
void TemporaryBufferSize::lock_receive_buffer() {
  if (locks_ >= 0) {
    set_int_option(fd_, SOL_SOCKET, kBufferLock, locks_ | kReceiveLock);
  } else if (size_ <= largest_settable(SO_RCVBUF) / 2) {
    set_size(size_);
  }
}

void TemporaryBufferSize::widen_sender() {
  const int largest = largest_settable(SO_SNDBUF);
  if (size() < largest) set_size(largest);
}

void TemporaryBufferSize::widen_receiver(size_t bytes) {
  const int wanted = static_cast<int>(std::min<size_t>(bytes, INT32_MAX / 2));
  if (locks_ >= 0) set_int_option(fd_, SOL_SOCKET, kBufferLock, locks_ & ~kReceiveLock);
  // The kernel grows the buffer to fit SO_RCVLOWAT, even beyond the limit for SO_RCVBUF.
  const int mark = int_option(fd_, SOL_SOCKET, SO_RCVLOWAT);
  set_int_option(fd_, SOL_SOCKET, SO_RCVLOWAT, wanted);
  set_int_option(fd_, SOL_SOCKET, SO_RCVLOWAT, mark);
  const int settable = std::min(wanted, largest_settable(SO_RCVBUF));
  if (size() < settable) set_size(settable);
  announce_window();
}

int TemporaryBufferSize::size() const { return int_option(fd_, SOL_SOCKET, option_); }

void TemporaryBufferSize::set_size(int bytes) {
  set_int_option(fd_, SOL_SOCKET, option_, bytes / 2);
  fixed_ = true;
}

// Makes the kernel advertise the larger window to the sender. Any read does that, even a peek.
void TemporaryBufferSize::announce_window() const {
  const int offset = int_option(fd_, SOL_SOCKET, SO_PEEK_OFF);
  set_int_option(fd_, SOL_SOCKET, SO_PEEK_OFF, -1);
  uint8_t first = 0;
  if (unread_bytes(fd_) > 0) sys(SYS_recvfrom, fd_, &first, 1, MSG_PEEK | MSG_DONTWAIT, 0, 0);
  set_int_option(fd_, SOL_SOCKET, SO_PEEK_OFF, offset);
}

}  // namespace cr
