#include "ckpt/state/sockets/tcp/tcp_buffers.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr int kUsualLargestBuffer = 2 * 212992;
constexpr size_t kSegment = 64 * kKiB;
constexpr int64_t kPause = 100 * kMicrosecond;

size_t unacknowledged(int fd) { return ioctl_count(fd, SIOCOUTQ); }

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

// Enlarges a socket buffer until the object is destroyed. If the buffer stayed large, the job would
// fill it, and each checkpoint would need more room than the last.
class TemporaryBufferSize {
 public:
  TemporaryBufferSize(int fd, int option)
      : fd_(fd),
        option_(option),
        size_(int_option(fd, SOL_SOCKET, option)),
        locks_(buffer_locks(fd)) {}
  TemporaryBufferSize(const TemporaryBufferSize&) = delete;
  TemporaryBufferSize& operator=(const TemporaryBufferSize&) = delete;
  ~TemporaryBufferSize() { restore_size(); }

  // Stops the kernel from growing the receive buffer. Before Linux 5.14 the lock cannot be released
  // again, so it is set only if the buffer could still be enlarged with setsockopt().
  void lock_receive_buffer() {
    if (locks_ >= 0) {
      set_int_option(fd_, SOL_SOCKET, kBufferLock, locks_ | kReceiveLock);
    } else if (size_ <= largest_settable(SO_RCVBUF) / 2) {
      set_size(size_);
    }
  }

  void widen_sender() {
    const int largest = largest_settable(SO_SNDBUF);
    if (size() < largest) set_size(largest);
  }

  void widen_receiver(size_t bytes) {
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

  void restore_size() {
    if (fd_ < 0) return;
    // Setting a size turns off auto-tuning, which only a kernel with SO_BUF_LOCK can turn on again.
    if (size() != size_ && (locks_ >= 0 || fixed_))
      set_size(std::min(size_, largest_settable(option_)));
    if (locks_ >= 0) set_int_option(fd_, SOL_SOCKET, kBufferLock, locks_);
  }

 private:
  int size() const { return int_option(fd_, SOL_SOCKET, option_); }

  void set_size(int bytes) {
    set_int_option(fd_, SOL_SOCKET, option_, bytes / 2);
    fixed_ = true;
  }

  // Makes the kernel advertise the larger window to the sender. Any read does that, even a peek.
  void announce_window() const {
    const int offset = int_option(fd_, SOL_SOCKET, SO_PEEK_OFF);
    set_int_option(fd_, SOL_SOCKET, SO_PEEK_OFF, -1);
    uint8_t first = 0;
    if (unread_bytes(fd_) > 0) sys(SYS_recvfrom, fd_, &first, 1, MSG_PEEK | MSG_DONTWAIT, 0, 0);
    set_int_option(fd_, SOL_SOCKET, SO_PEEK_OFF, offset);
  }

  int fd_;
  int option_;
  int size_;
  int locks_;
  bool fixed_ = false;
};

bool is_closed(int fd) { return poll_for(fd, POLLERR); }

bool has_fin(int fd) {
  const tcp_info info = read_tcp_info(fd);
  return info.tcpi_state != TCP_ESTABLISHED && info.tcpi_state != TCP_FIN_WAIT1 &&
         info.tcpi_state != TCP_FIN_WAIT2;
}

bool enlarge_until(int receiver, FunctionRef<bool()> done) {
  TemporaryBufferSize room(receiver, SO_RCVBUF);
  const int64_t deadline = monotonic_now() + 2 * kSecond;
  while (!done() && monotonic_now() < deadline) {
    room.widen_receiver(INT32_MAX);
    sleep_for(kPause);
  }
  return done();
}

}  // namespace

tcp_info read_tcp_info(int fd) {
  tcp_info info{};
  socklen_t size = sizeof info;
  sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

bool flush_sender(int sender, int receiver) {
  if (unacknowledged(sender) == 0) return true;
  // Setting TCP_NODELAY pushes out unsent bytes, and TCP_QUICKACK sends a delayed ACK.
  const int no_delay = int_option(sender, IPPROTO_TCP, TCP_NODELAY);
  set_int_option(sender, IPPROTO_TCP, TCP_NODELAY, 1);
  set_int_option(sender, IPPROTO_TCP, TCP_NODELAY, no_delay);
  set_int_option(receiver, IPPROTO_TCP, TCP_QUICKACK, 1);
  return unacknowledged(sender) == 0;
}

bool receive_until_fin(int receiver) {
  return enlarge_until(receiver, [&] { return has_fin(receiver); });
}

void await_delivery(int sender, int receiver) {
  enlarge_until(receiver, [&] { return flush_sender(sender, receiver); });
}

bool can_refill(int sender, int receiver) {
  const size_t sending =
      std::max(int_option(sender, SOL_SOCKET, SO_SNDBUF), largest_settable(SO_SNDBUF));
  const bool may_be_fixed =
      buffer_locks(receiver) < 0 &&
      int_option(receiver, SOL_SOCKET, SO_RCVBUF) <= largest_settable(SO_RCVBUF);
  const size_t receiving =
      std::max(may_be_fixed ? 0 : largest_value(SO_RCVLOWAT), largest_settable(SO_RCVBUF));
  // The kernel's bookkeeping takes up a share of each buffer.
  return unacknowledged(sender) + unread_bytes(receiver) <= sending / 64 * 63 + receiving / 4 * 3;
}

Bytes drain(int sender, int receiver) {
  // The kernel would take the saver for a fast reader and grow the receive buffer.
  TemporaryBufferSize room(receiver, SO_RCVBUF);
  room.lock_receive_buffer();
  Bytes bytes;
  bytes.reserve(unacknowledged(sender) + unread_bytes(receiver));
  for (bool is_flushed = false; !is_flushed || unread_bytes(receiver) > 0;) {
    const size_t before = bytes.size();
    bytes.resize(before + unread_bytes(receiver));
    const long got = before == bytes.size() ? 0
                                            : sys(SYS_recvfrom, receiver, bytes.data() + before,
                                                  bytes.size() - before, MSG_DONTWAIT, 0, 0);
    bytes.resize(before + std::max(got, 0L));
    is_flushed = flush_sender(sender, receiver) || is_closed(sender) || is_closed(receiver);
    if (got <= 0 && !is_flushed) sleep_for(kPause);
  }
  return bytes;
}

bool refill(int sender, int receiver, ByteView bytes) {
  constexpr int64_t kTimeout = 20 * kSecond;
  if (send_some(sender, bytes) < 0) return false;
  if (bytes.empty()) return true;
  TemporaryBufferSize sender_room(sender, SO_SNDBUF);
  TemporaryBufferSize receiver_room(receiver, SO_RCVBUF);
  sender_room.widen_sender();
  size_t wanted = 0;
  for (int64_t last_progress = monotonic_now(); monotonic_now() - last_progress < kTimeout;) {
    const size_t before = bytes.size();
    if (send_some(sender, bytes) < 0) return false;
    if (bytes.empty()) return true;
    if (bytes.size() < before) last_progress = monotonic_now();
    // Enlarge the buffer in small steps, because the job would fill any excess.
    if (bytes.size() == before) wanted += std::max(kSegment / 2, bytes.size() / 8);
    if (receiver >= 0) receiver_room.widen_receiver(wanted);
    flush_sender(sender, receiver);
    sleep_for(kPause);
  }
  return false;
}

void reset_on_close(int fd) {
  const linger at_once{1, 0};
  sys(SYS_setsockopt, fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace cr
