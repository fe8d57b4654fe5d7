// Restores the TCP connections between nodes. Each part listens on a port of its own choice, and of
// two parts the one with the lower index connects. So these connections get new ports.
#include "ckpt/base/sort_unique.h"
#include "ckpt/state/sockets/tcp/buffer_size.h"
#include "ckpt/state/sockets/tcp/node_connections.h"
#include "ckpt/state/sockets/tcp/node_refill.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr int64_t kAcceptTimeout = 2 * kMinute;
// Any new connection holds this much.
constexpr uint64_t kSmallBacklog = 128 * kKiB;

// The first bytes on a new connection.
struct Greeting {
  uint64_t token;
  uint64_t connection;
};

// The probe takes all addresses of both families, so the port then suits any socket of the job.
// Returns the port, which the kernel chooses if `port` is 0, or 0 if it is taken.
uint16_t probe_port(uint16_t port) {
  Result<Fd> probe = new_socket(AF_INET6, SOCK_STREAM);
  const int family = probe.ok() ? AF_INET6 : AF_INET;
  if (!probe.ok()) probe = new_socket(AF_INET, SOCK_STREAM);
  if (!probe.ok()) return 0;
  set_int_option(probe->get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind_to(probe->get(), Endpoint{port}.address(family)) < 0) return 0;
  return Endpoint::of(local_address(probe->get())).port;
}

Vector<MovedPort> move_taken_ports(std::span<const TcpSocket> sockets) {
  Vector<uint16_t> ports;
  for (const TcpSocket& socket : sockets) {
    if (needs_its_port(socket)) ports.push_back(socket.local().port);
  }
  sort_and_deduplicate(ports);
  Vector<MovedPort> moved;
  for (const uint16_t port : ports) {
    if (probe_port(port) != 0) continue;
    uint16_t other = probe_port(0);
    while (std::ranges::count(ports, other) +
               std::ranges::count(moved, other, &MovedPort::real_port) !=
           0)
      other = probe_port(0);
    if (other != 0) moved.push_back({port, other});
  }
  return moved;
}

class Reconnection {
 public:
  Reconnection(const ReopenedFiles& reopened, std::span<const TcpSocket> sockets, std::span<Fd> fds)
      : agent_(*reopened.agent),
        restore_context_(reopened.restore_context),
        sockets_(sockets),
        fds_(fds) {
    for (size_t i = 0; i < sockets.size(); i++) {
      if (sockets[i].state != TcpState::kOnOtherNode) continue;
      const ConnectionMatch& match = sockets[i].other_end;
      if (match.peer_part > restore_context_.context.part.index) {
        to_connect_.push_back(i);
      } else {
        to_accept_.emplace_back(match.id, i);
      }
    }
    std::ranges::sort(to_accept_);
  }

  Status run(Vector<MovedPort> moved) {
    BoundPorts own{.moved = std::move(moved), .token = token_};
    CR_ASSIGN(own.ipv4_port, listen(AF_INET));
    CR_ASSIGN(own.ipv6_port, listen(AF_INET6));
    CR_ASSIGN(const AllBoundPorts all, agent_.exchange<AllBoundPorts>(Barrier::kPortsBound, own));
    for (const size_t i : to_connect_) CR_TRY(connect(i, all));
    CR_TRY(accept_all());
    Vector<EmptiedConnection> emptied;
    for (size_t i = 0; i < sockets_.size(); i++) {
      if (sockets_[i].state != TcpState::kOnOtherNode) continue;
      CR_ASSIGN(Bytes incoming, load_bytes(restore_context_, sockets_[i].data));
      emptied.push_back({fds_[i].get(), std::move(incoming), sockets_[i].other_end.peer_send_room});
    }
    return refill_between_nodes(agent_, emptied);
  }

 private:
  // Returns the port, or 0 if no connection of this family is to be accepted.
  Result<uint16_t> listen(int family) {
    bool is_needed = false;
    uint64_t outgoing = 0;
    for (const auto& [id, i] : to_accept_) {
      if (sockets_[i].family != family) continue;
      is_needed = true;
      outgoing = std::max(outgoing, sockets_[i].other_end.outgoing);
    }
    if (!is_needed) return 0;
    CR_ASSIGN(Fd listener, new_socket(family, SOCK_STREAM));
    set_int_option(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (outgoing > kSmallBacklog) tune_up_send_buffer(listener.get(), family);
    CR_TRY(check(bind_to(listener.get(), Endpoint().address(family)), "cannot bind a TCP socket"));
    CR_TRY(check(sys(SYS_listen, listener.get(), INT32_MAX), "cannot listen on a TCP socket"));
    return Endpoint::of(local_address(listeners_.emplace_back(std::move(listener)).get())).port;
  }

  Status connect(size_t i, const AllBoundPorts& all) {
    const TcpSocket& socket = sockets_[i];
    const ConnectionMatch& match = socket.other_end;
    if (match.peer_part >= all.parts.size())
      return failure("the image is damaged: a TCP socket is connected to no part");
    const BoundPorts& peer = all.parts[match.peer_part];
    const Endpoint target =
        socket.remote().with_port(match.peer_family == AF_INET ? peer.ipv4_port : peer.ipv6_port);
    CR_ASSIGN(fds_[i], new_socket(socket.family, SOCK_STREAM));
    const int fd = fds_[i].get();
    if (match.outgoing > kSmallBacklog) tune_up_send_buffer(fd, socket.family);
    // This keeps the connection on its network, and leaves the choice of the port to connect().
    set_int_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    bind_to(fd, socket.local().with_port(0).address(socket.family));
    set_int_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 0);
    long result = connect_and_wait(fd, target.address(socket.family));
    const Greeting greeting{peer.token, match.id};
    if (result >= 0) result = sys(SYS_sendto, fd, &greeting, sizeof greeting, kNoWait, nullptr, 0);
    return check(result, "cannot connect the job's socket to its node at ", target.show());
  }

  // Returns false while the greeting is incomplete. A stray connection is dropped.
  bool take_if_expected(Fd& fd) {
    Greeting greeting{};
    const long got =
        sys(SYS_recvfrom, fd.get(), &greeting, sizeof greeting, MSG_DONTWAIT | MSG_PEEK, 0, 0);
    if (got == -EAGAIN || (got > 0 && got < static_cast<long>(sizeof greeting))) return false;
    const auto found =
        std::ranges::lower_bound(to_accept_, std::pair(greeting.connection, size_t{0}));
    if (greeting.token != token_ || found == to_accept_.end() ||
        found->first != greeting.connection || fds_[found->second].valid())
      return true;
    sys(SYS_recvfrom, fd.get(), &greeting, sizeof greeting, MSG_DONTWAIT, 0, 0);
    fds_[found->second] = std::move(fd);
    accepted_++;
    return true;
  }

  Status accept_all() {
    constexpr int kPollMilliseconds = 100;
    Vector<Fd> silent;
    for (const int64_t start = monotonic_now(); accepted_ < to_accept_.size();) {
      if (monotonic_now() - start > kAcceptTimeout)
        return failure("the job's other nodes cannot connect to this one; is there a firewall?");
      Vector<pollfd> watched = {{agent_.fd(), POLLIN, 0}};
      for (const Vector<Fd>* list : {&listeners_, &silent}) {
        for (const Fd& fd : *list) watched.push_back({fd.get(), POLLIN, 0});
      }
      sys(SYS_poll, watched.data(), watched.size(), kPollMilliseconds);
      if (watched[0].revents != 0) return agent_.await_release();
      for (const Fd& listener : listeners_) {
        while (poll_for(listener.get(), POLLIN)) {
          CR_ASSIGN(silent.emplace_back(), accept_from(listener.get()));
        }
      }
      Vector<Fd> still_silent;
      for (Fd& fd : silent) {
        if (!take_if_expected(fd)) still_silent.push_back(std::move(fd));
      }
      silent = std::move(still_silent);
    }
    return {};
  }

  const AgentLink& agent_;
  const RestoreContext& restore_context_;
  std::span<const TcpSocket> sockets_;
  std::span<Fd> fds_;
  const uint64_t token_ = random_nonce();
  Vector<size_t> to_connect_;
  Vector<std::pair<uint64_t, size_t>> to_accept_;  // Each connection's id and index, sorted.
  size_t accepted_ = 0;
  Vector<Fd> listeners_;
};

}  // namespace

Vector<MovedPort> translate_to_real_addresses(const JobContext& context,
                                              std::span<TcpSocket> sockets) {
  Vector<MovedPort> moved = move_taken_ports(sockets);
  for (TcpSocket& socket : sockets) {
    for (Bytes* address : {&socket.address, &socket.peer_address}) {
      translate_address(context.supervisor, kAskRealAddress, *address, false);
      const Endpoint endpoint = Endpoint::of(*address);
      const auto move = std::ranges::find(moved, endpoint.port, &MovedPort::job_port);
      if (move != moved.end() && endpoint.is_on_this_host())
        *address = endpoint.with_port(move->real_port).address(socket.family);
    }
  }
  return moved;
}

Status restore_node_connections(const ReopenedFiles& reopened, std::span<const TcpSocket> sockets,
                                Vector<MovedPort> moved, std::span<Fd> fds) {
  return Reconnection(reopened, sockets, fds).run(std::move(moved));
}

}  // namespace cr
