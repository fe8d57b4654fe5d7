#include "ckpt/state/sockets/tcp/node_queues.h"

#include "ckpt/state/sockets/tcp/tcp_buffers.h"
#include "ckpt/state/sockets/tcp/tcp_table.h"

namespace cr {
namespace {

// A new connection takes this much before it is accepted.
constexpr uint64_t kMostWrittenBytes = 32 * kKiB;

OpenConnection describe(const TcpEntry& entry) {
  return {entry.local.address(entry.local.family()), entry.peer.address(entry.peer.family())};
}

}  // namespace

Vector<size_t> list_unheld_ends(std::span<const TcpSocket> sockets, std::span<const LiveFile> files,
                                ConnectionList& list) {
  TcpTable table;
  for (const TcpEntry& entry : table.all()) {
    if (!entry.held && entry.state != TCP_TIME_WAIT) list.unheld.push_back(describe(entry));
  }
  Vector<size_t> listeners;
  for (size_t i = 0; i < sockets.size(); i++) {
    if (sockets[i].state != TcpState::kListening) continue;
    list.listening_ports.push_back(sockets[i].local().port);
    Vector<OpenConnection> queue;
    for (const TcpEntry& entry : table.on_port(sockets[i].local().port)) {
      if (!entry.held && entry.state == TCP_ESTABLISHED && entry.unread <= kMostWrittenBytes &&
          sockets[i].serves(entry.local) && !entry.peer.is_on_this_host())
        queue.push_back(describe(entry));
    }
    // For a listener, the kernel reports the length of the accept queue in tcpi_unacked.
    if (queue.size() != read_tcp_info(files[i].fd).tcpi_unacked) continue;
    list.queued.insert(list.queued.end(), queue.begin(), queue.end());
    listeners.resize(list.queued.size(), i);
  }
  return listeners;
}

Result<WrittenBytesList> take_written_bytes(const ConnectionList& list,
                                            std::span<const ConnectionMatch> matches,
                                            std::span<const int> listeners) {
  WrittenBytesList taken;
  for (const int listener : listeners) {
    CR_ASSIGN(const Fd server, accept_from(listener));
    const auto is_this = [&](const OpenConnection& end) {
      return Endpoint::of(end.local) == Endpoint::of(local_address(server.get())) &&
             Endpoint::of(end.remote) == Endpoint::of(peer_address(server.get()));
    };
    const size_t index = std::ranges::find_if(list.queued, is_this) - list.queued.begin();
    if (index >= matches.size()) return failure("an unknown client was queued at a TCP listener");
    taken.clients.push_back({matches[index].id, matches[index].peer_part});
    take_unread(server.get(), taken.clients.back().bytes);
    reset_on_close(server.get());
  }
  return taken;
}

}  // namespace cr
