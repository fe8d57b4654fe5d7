#include "ckpt/state/sockets/tcp/tcp_buffers.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "ckpt/state/sockets/socket.h"
#include "ckpt/state/sockets/tcp/buffer_size.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr size_t kSegment = 64 * kKiB;
constexpr int64_t kPause = 100 * kMicrosecond;

size_t unacknowledged(int fd) { return ioctl_count(fd, SIOCOUTQ); }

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
  return unacknowledged(sender) + unread_bytes(receiver) <=
         send_room(sender) + receive_room(receiver);
}

void take_unread(int receiver, Bytes& bytes) {
  const size_t before = bytes.size();
  bytes.resize(before + unread_bytes(receiver));
  if (bytes.size() == before) return;
  const long got =
      sys(SYS_recvfrom, receiver, bytes.data() + before, bytes.size() - before, MSG_DONTWAIT, 0, 0);
  bytes.resize(before + std::max(got, 0L));
}

Bytes drain(int sender, int receiver) {
  // The kernel would take the saver for a fast reader and grow the receive buffer.
  TemporaryBufferSize room(receiver, SO_RCVBUF);
  room.lock_receive_buffer();
  Bytes bytes;
  bytes.reserve(unacknowledged(sender) + unread_bytes(receiver));
  for (bool is_flushed = false; !is_flushed || unread_bytes(receiver) > 0;) {
    const size_t before = bytes.size();
    take_unread(receiver, bytes);
    is_flushed = flush_sender(sender, receiver) || is_closed(sender) || is_closed(receiver);
    if (bytes.size() == before && !is_flushed) sleep_for(kPause);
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

bool connect_again(int fd, const Bytes& local, const Bytes& peer) {
  disconnect(fd);
  const int reuse = int_option(fd, SOL_SOCKET, SO_REUSEADDR);
  set_int_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  bind_to(fd, local);
  set_int_option(fd, SOL_SOCKET, SO_REUSEADDR, reuse);
  return connect_and_wait(fd, peer) == 0;
}

}  // namespace cr
