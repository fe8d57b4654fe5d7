#include "ckpt/state/sockets/tcp/node_refill.h"

#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/state/sockets/socket.h"
#include "ckpt/state/sockets/tcp/buffer_size.h"
#include "ckpt/state/sockets/tcp/tcp_buffers.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kStallTimeout = kMinute;
constexpr int64_t kWideningInterval = 20 * kMillisecond;
constexpr int kPollMilliseconds = 1;

class Refill {
 public:
  explicit Refill(const EmptiedConnection& connection)
      : connection_(connection),
        size_to_return_(raw_bytes(uint64_t{connection.incoming.size()})),
        unsent_size_(size_to_return_),
        unreturned_(connection.incoming),
        sender_(connection.fd, SO_SNDBUF),
        receiver_(connection.fd, SO_RCVBUF) {
    receiver_.lock_receive_buffer();
  }

  int fd() const { return connection_.fd; }
  bool is_done() const { return has_own_bytes() && has_returned() && resent_ == own_.size(); }
  short awaited_events() const {
    return static_cast<short>((has_own_bytes() ? 0 : POLLIN) |
                              (!has_returned() || (has_own_bytes() && !is_done()) ? POLLOUT : 0));
  }
  uint64_t progress() const {
    return received_ + resent_ - unsent_size_.size() - unreturned_.size();
  }

  // Returns false if the connection has failed.
  bool advance() {
    if (send_some(fd(), unsent_size_) < 0 ||
        (unsent_size_.empty() && send_some(fd(), unreturned_) < 0) || !receive_own_bytes())
      return false;
    if (has_own_bytes() && has_returned()) {
      ByteView rest = ByteView(own_).subspan(resent_);
      if (send_some(fd(), rest) < 0) return false;
      resent_ = own_.size() - rest.size();
    }
    flush_sender(fd(), fd());
    return true;
  }

  // The receive buffer takes what the peer's send buffer cannot. It grows in steps, because the job
  // would fill any excess.
  void widen() {
    if (!has_own_bytes()) return;
    if (!is_done()) sender_.widen_sender();
    const size_t incoming = connection_.incoming.size();
    if (unread_bytes(fd()) >= incoming) return;
    wanted_ =
        std::max(wanted_ + incoming / 16, subtract_or_zero(incoming, connection_.peer_send_room));
    receiver_.widen_receiver(wanted_);
  }

 private:
  bool has_returned() const { return unsent_size_.empty() && unreturned_.empty(); }
  bool has_own_bytes() const { return received_ == sizeof own_size_ + own_size_; }

  // Reads not one byte more, since what follows is for the job.
  bool receive_own_bytes() {
    while (!has_own_bytes()) {
      const bool has_size = received_ >= sizeof own_size_;
      if (has_size && own_.empty()) {
        if (!can_allocate(own_size_)) return false;
        own_.resize(own_size_);
      }
      const std::span<uint8_t> rest =
          has_size ? std::span(own_).subspan(received_ - sizeof own_size_)
                   : std::span(reinterpret_cast<uint8_t*>(&own_size_), sizeof own_size_)
                         .subspan(received_);
      const long got = sys(SYS_recvfrom, fd(), rest.data(), rest.size(), MSG_DONTWAIT, 0, 0);
      if (got <= 0) return got == -EAGAIN;
      received_ += got;
    }
    return true;
  }

  const EmptiedConnection& connection_;
  Bytes size_to_return_;
  ByteView unsent_size_;
  ByteView unreturned_;
  uint64_t own_size_ = 0;
  Bytes own_;
  uint64_t received_ = 0;  // Of `own_size_` and `own_` together.
  uint64_t resent_ = 0;
  size_t wanted_ = 0;
  TemporaryBufferSize sender_;
  TemporaryBufferSize receiver_;
};

Error cannot_refill(const Refill& refill, Text why) {
  return wrong_host("cannot put the job's messages back into its connection to ",
                    Endpoint::of(peer_address(refill.fd())).show(), ": ", why);
}

}  // namespace

Status refill_between_nodes(const AgentLink& agent,
                            std::span<const EmptiedConnection> connections) {
  Vector<Refill> refills;
  refills.reserve(connections.size());
  for (const EmptiedConnection& connection : connections) refills.emplace_back(connection);
  int64_t last_progress = monotonic_now();
  int64_t last_widening = last_progress;
  // A part that is done goes on making room for its peers until they are done too.
  for (bool has_arrived = false;;) {
    Vector<pollfd> watched = {{agent.fd(), POLLIN, 0}};
    const bool widens = monotonic_now() - last_widening > kWideningInterval;
    if (widens) last_widening = monotonic_now();
    for (Refill& refill : refills) {
      if (widens) refill.widen();
      if (refill.is_done()) continue;
      const uint64_t before = refill.progress();
      if (!refill.advance()) return cannot_refill(refill, "the connection has failed");
      if (refill.progress() != before) last_progress = monotonic_now();
      if (monotonic_now() - last_progress > kStallTimeout)
        return cannot_refill(refill, "they do not fit; have net.ipv4.tcp_rmem raised");
      if (!refill.is_done()) watched.push_back({refill.fd(), refill.awaited_events(), 0});
    }
    if (watched.size() == 1 && !std::exchange(has_arrived, true))
      CR_TRY(agent.arrive(Barrier::kRefilled));
    sys(SYS_poll, watched.data(), watched.size(), kPollMilliseconds);
    if (watched[0].revents != 0) return agent.await_release();
  }
}

}  // namespace cr
