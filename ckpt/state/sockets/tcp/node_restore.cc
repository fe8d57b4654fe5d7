// Restores the TCP connections between nodes, on new ports. Both ends call connect(), in TCP's
// simultaneous open, because only a socket that connects can have had its send buffer tuned up.
// Nothing is accepted, so no stranger can take the place of an end.
#include <netinet/ip.h>

#include "ckpt/base/sort_unique.h"
#include "ckpt/state/sockets/tcp/buffer_size.h"
#include "ckpt/state/sockets/tcp/node_connections.h"
#include "ckpt/state/sockets/tcp/node_refill.h"
#include "ckpt/state/sockets/tcp/tcp_buffers.h"

namespace cr {
namespace {

// Any new connection holds this much.
constexpr uint64_t kSmallBacklog = 128 * kKiB;

// Returns the port, which the kernel chooses if `port` is 0, or 0 if it is taken. It suits any
// socket of the job.
uint16_t probe_port(uint16_t port) {
  const Result<Fd> probe = bind_all_addresses(port);
  return probe.ok() ? Endpoint::of(local_address(probe->get())).port : 0;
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

// -1 stands for the host's default.
void set_hop_limit(int fd, int hops) {
  set_int_option(fd, IPPROTO_IP, IP_TTL, hops);
  set_int_option(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, hops);
}

// Returns a listener that silently drops the job's packets, since their hop limit is below the
// largest. It keeps the kernel from refusing a peer that connects before the socket here does.
Result<Fd> reserve_port() {
  CR_ASSIGN(Fd listener, bind_all_addresses(0));
  set_int_option(listener.get(), IPPROTO_IP, IP_MINTTL, UINT8_MAX);
  set_int_option(listener.get(), IPPROTO_IPV6, IPV6_MINHOPCOUNT, UINT8_MAX);
  set_int_option(listener.get(), SOL_SOCKET, SO_REUSEPORT, 1);
  CR_TRY(check(sys(SYS_listen, listener.get(), 1), "cannot listen on a TCP socket"));
  return listener;
}

// One end of a connection to another part.
struct NodeEnd {
  uint32_t peer_part;
  uint64_t id;
  size_t socket;
  // Numbers the connections between these two parts, in the same way at both ends.
  size_t ordinal = 0;

  auto operator<=>(const NodeEnd&) const = default;
};

Vector<NodeEnd> list_ends(std::span<const TcpSocket> sockets) {
  Vector<NodeEnd> ends;
  for (size_t i = 0; i < sockets.size(); i++) {
    if (sockets[i].state == TcpState::kOnOtherNode)
      ends.push_back({sockets[i].other_end.peer_part, sockets[i].other_end.id, i});
  }
  std::ranges::sort(ends);
  for (size_t i = 1; i < ends.size(); i++) {
    if (ends[i].peer_part == ends[i - 1].peer_part) ends[i].ordinal = ends[i - 1].ordinal + 1;
  }
  return ends;
}

// Each connection between two parts takes another pair of their ports. Returns this part's port and
// the peer's.
Result<std::pair<uint16_t, uint16_t>> choose_ports(const NodeEnd& end, uint32_t own_part,
                                                   const AllBoundPorts& all) {
  const auto [low, high] = std::minmax(own_part, end.peer_part);
  if (high >= all.parts.size() ||
      end.ordinal >= all.parts[low].ports.size() * all.parts[high].ports.size())
    return failure("the image is damaged: a TCP socket is connected to no part");
  const Vector<uint16_t>& high_ports = all.parts[high].ports;
  const uint16_t of_low = all.parts[low].ports[end.ordinal / high_ports.size()];
  const uint16_t of_high = high_ports[end.ordinal % high_ports.size()];
  return own_part == low ? std::pair(of_low, of_high) : std::pair(of_high, of_low);
}

Status begin_connecting(int fd, const TcpSocket& socket, std::pair<uint16_t, uint16_t> ports) {
  const Endpoint local = socket.local().with_port(ports.first);
  const Endpoint remote = socket.remote().with_port(ports.second);
  set_int_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
  set_hop_limit(fd, IPDEFTTL);
  CR_TRY(check(bind_to(fd, local.address(socket.family)), "cannot bind the job's socket to ",
               local.show()));
  const long result = connect_to(fd, remote.address(socket.family));
  return check(result == -EINPROGRESS ? 0 : result, "cannot connect the job's socket to ",
               remote.show());
}

Status await_connection(const AgentLink& agent, int fd, const TcpSocket& socket) {
  // The kernel gives up on a silent peer after about two minutes.
  pollfd watched[] = {{fd, POLLOUT, 0}, {agent.fd(), POLLIN, 0}};
  sys_retry(SYS_poll, watched, std::size(watched), -1);
  if (watched[0].revents == 0) return agent.await_release();
  set_hop_limit(fd, -1);
  return check(-int_option(fd, SOL_SOCKET, SO_ERROR), "cannot connect to the job's node at ",
               socket.remote().with_port(0).show(), "; is there a firewall");
}

Result<Fd> queue_client(const TcpSocket& socket, ByteView written, const AllBoundPorts& all) {
  if (socket.other_end.peer_part >= all.parts.size())
    return failure("the image is damaged: a TCP socket is connected to no part");
  const Vector<MovedPort>& moved = all.parts[socket.other_end.peer_part].moved;
  const auto move = std::ranges::find(moved, socket.remote().port, &MovedPort::job_port);
  const Endpoint target =
      move != moved.end() ? socket.remote().with_port(move->real_port) : socket.remote();
  CR_ASSIGN(Fd fd, new_socket(socket.family, SOCK_STREAM));
  bind_to(fd.get(), socket.local().with_port(0).address(socket.family));
  CR_TRY(check(connect_and_wait(fd.get(), target.address(socket.family)),
               "cannot connect the job's socket to ", target.show()));
  if (!refill(fd.get(), -1, written))
    return wrong_host("this host's TCP buffers cannot hold a client's bytes to ", target.show());
  return fd;
}

Result<AllBoundPorts> reconnect(const AgentLink& agent, uint32_t own_part,
                                std::span<const TcpSocket> sockets, Vector<MovedPort> moved,
                                std::span<Fd> fds) {
  const Vector<NodeEnd> ends = list_ends(sockets);
  BoundPorts own{.moved = std::move(moved)};
  Vector<Fd> reserved;
  for (const NodeEnd& end : ends) {
    if (end.ordinal >= reserved.size() * reserved.size()) {
      CR_ASSIGN(reserved.emplace_back(), reserve_port());
      own.ports.push_back(Endpoint::of(local_address(reserved.back().get())).port);
    }
    const TcpSocket& socket = sockets[end.socket];
    CR_ASSIGN(fds[end.socket], new_socket(socket.family, SOCK_STREAM));
    if (socket.other_end.outgoing > kSmallBacklog)
      tune_up_send_buffer(fds[end.socket].get(), socket.family);
  }
  CR_ASSIGN(AllBoundPorts all, agent.exchange<AllBoundPorts>(Barrier::kPortsBound, own));
  for (const NodeEnd& end : ends) {
    CR_ASSIGN(const auto ports, choose_ports(end, own_part, all));
    CR_TRY(begin_connecting(fds[end.socket].get(), sockets[end.socket], ports));
  }
  for (const NodeEnd& end : ends)
    CR_TRY(await_connection(agent, fds[end.socket].get(), sockets[end.socket]));
  return all;
}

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
  const RestoreContext& restore_context = reopened.restore_context;
  CR_ASSIGN(const AllBoundPorts all, reconnect(*reopened.agent, restore_context.context.part.index,
                                               sockets, std::move(moved), fds));
  Vector<EmptiedConnection> emptied;
  Vector<size_t> clients;
  for (size_t i = 0; i < sockets.size(); i++) {
    if (sockets[i].state == TcpState::kWaitingOnOtherNode) clients.push_back(i);
    if (sockets[i].state != TcpState::kOnOtherNode) continue;
    CR_ASSIGN(Bytes incoming, load_bytes(restore_context, sockets[i].data));
    emptied.push_back({fds[i].get(), std::move(incoming), sockets[i].other_end.peer_send_room});
  }
  std::ranges::sort(clients, {}, [&](size_t i) { return sockets[i].place; });
  for (const size_t i : clients) {
    CR_ASSIGN(const Bytes written, load_bytes(restore_context, sockets[i].data));
    CR_ASSIGN(fds[i], queue_client(sockets[i], written, all));
  }
  return refill_between_nodes(*reopened.agent, emptied);
}

}  // namespace cr
