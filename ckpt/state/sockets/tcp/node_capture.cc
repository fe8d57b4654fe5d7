// Captures the TCP connections between nodes. Bytes that have arrived are peeked at. If a sender
// still has some, the connection is drained and then refilled.
#include <linux/sockios.h>

#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/sockets/tcp/buffer_size.h"
#include "ckpt/state/sockets/tcp/node_connections.h"
#include "ckpt/state/sockets/tcp/node_queues.h"
#include "ckpt/state/sockets/tcp/node_refill.h"
#include "ckpt/state/sockets/tcp/tcp_buffers.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"

namespace cr {
namespace {

// How long bytes and acknowledgements that are on the wire get to arrive, which spares most
// connections the drain.
constexpr int64_t kSettlingTime = 5 * kMillisecond;
constexpr int64_t kFlushTimeout = kMinute;
constexpr int64_t kPause = 200 * kMicrosecond;

bool flush_all(std::span<const int> fds) {
  bool is_flushed = true;
  for (const int fd : fds) {
    set_int_option(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    is_flushed &= flush_sender(fd, fd);
  }
  return is_flushed;
}

Result<ConnectionList> list_connections(std::span<TcpSocket* const> sockets,
                                        std::span<const int> fds) {
  for (const int64_t start = monotonic_now();
       !flush_all(fds) && monotonic_now() - start < kSettlingTime;)
    sleep_for(kPause);
  ConnectionList list;
  uint64_t queued = 0;
  for (size_t i = 0; i < fds.size(); i++) {
    const TcpSocket& socket = *sockets[i];
    if (poll_for(fds[i], POLLPRI))
      return transient_failure("a TCP connection has urgent data, which cannot be saved");
    list.connections.push_back({.local = socket.address,
                                .remote = socket.peer_address,
                                .unacknowledged = ioctl_count(fds[i], SIOCOUTQ),
                                .unread = unread_bytes(fds[i]),
                                .send_room = send_room(fds[i]),
                                .receive_room = receive_room(fds[i]),
                                .is_shut = socket.writing_shut || socket.reading_shut,
                                .has_received_fin = socket.state == TcpState::kPeerClosed,
                                .wants_drain = forced("always-drain")});
    queued += list.connections.back().unacknowledged + list.connections.back().unread;
  }
  // Running out of address space while a connection is empty would end the job.
  CR_TRY(Pages::map(kMiB + 8 * queued));
  return list;
}

// Each part reads until all parts have reported that their own bytes have arrived.
Status drain_all(const AgentLink& agent, std::span<EmptiedConnection> connections) {
  Vector<int> fds;
  // The kernel would take the saver for a fast reader and grow the receive buffers.
  Vector<TemporaryBufferSize> sizes;
  for (const EmptiedConnection& connection : connections) {
    fds.push_back(connection.fd);
    sizes.emplace_back(connection.fd, SO_RCVBUF).lock_receive_buffer();
  }
  const auto read_all = [&] {
    for (EmptiedConnection& connection : connections)
      take_unread(connection.fd, connection.incoming);
  };
  const int64_t start = monotonic_now();
  for (bool has_arrived = false; !wait_readable(agent.fd(), kPause);) {
    read_all();
    if (flush_all(fds) && !std::exchange(has_arrived, true))
      CR_TRY(agent.arrive(Barrier::kFlushed));
    if (!has_arrived && monotonic_now() - start > kFlushTimeout)
      return failure("the job's messages to another node do not arrive");
  }
  CR_TRY(agent.await_release());
  read_all();
  return agent.pass(Barrier::kDrained);
}

Status requeue_clients(CaptureContext& capture, const Result<WrittenBytesList>& taken,
                       std::span<TcpSocket* const> sockets, std::span<const int> fds) {
  if (!taken.ok()) return taken.error();
  CR_ASSIGN(WrittenBytesList returned,
            capture.agent->exchange<WrittenBytesList>(Barrier::kAccepted, *taken));
  // The list is in the order in which the clients were accepted.
  for (size_t place = 0; place < returned.clients.size(); place++) {
    WrittenBytes& written = returned.clients[place];
    const size_t i =
        std::ranges::find(sockets, written.id, [](const TcpSocket* s) { return s->other_end.id; }) -
        sockets.begin();
    if (i == sockets.size() ||
        !connect_again(fds[i], sockets[i]->address, sockets[i]->peer_address) ||
        !refill(fds[i], -1, written.bytes))
      return failure("a client of the job cannot connect to its other node again");
    sockets[i]->state = TcpState::kWaitingOnOtherNode;
    sockets[i]->place = place;
    sockets[i]->data = store_bytes(capture, std::move(written.bytes));
  }
  return {};
}

}  // namespace

Result<Vector<size_t>> capture_node_connections(CaptureContext& capture,
                                                std::span<TcpSocket> all_sockets,
                                                std::span<const LiveFile> files) {
  const AgentLink& agent = *capture.agent;
  Vector<TcpSocket*> sockets;
  Vector<int> fds;
  for (size_t i = 0; i < files.size(); i++) {
    TcpSocket& socket = all_sockets[i];
    const bool has_peer = socket.state == TcpState::kPeerOutside ||
                          (socket.state == TcpState::kPeerClosed &&
                           read_tcp_info(files[i].fd).tcpi_state != TCP_CLOSE);
    if (!has_peer || socket.remote().is_on_this_host()) continue;
    sockets.push_back(&socket);
    fds.push_back(files[i].fd);
  }
  CR_ASSIGN(ConnectionList list, list_connections(sockets, fds));
  Vector<size_t> listeners = list_unheld_ends(all_sockets, files, list);
  CR_ASSIGN(ConnectionMatches found,
            agent.exchange<ConnectionMatches>(Barrier::kConnectionsListed, list));
  found.matches.resize(sockets.size());
  for (size_t i = 0; i < sockets.size(); i++) sockets[i]->other_end = found.matches[i];
  if (found.any_is_unaccepted) {
    Vector<int> listener_fds;
    for (const size_t i : listeners) listener_fds.push_back(files[i].fd);
    const Status status = requeue_clients(
        capture, take_written_bytes(list, found.queued, listener_fds), sockets, fds);
    if (!status.ok()) return job_data_lost(status.error());
  }

  Vector<EmptiedConnection> emptied;
  for (size_t i = 0; i < sockets.size(); i++) {
    const ConnectionMatch& match = found.matches[i];
    if (match.needs_drain) emptied.push_back({fds[i], {}, match.peer_send_room});
  }
  if (found.any_needs_drain) {
    Status status = drain_all(agent, emptied);
    if (status.ok()) status = refill_between_nodes(agent, emptied);
    if (!status.ok()) return job_data_lost(status.error());
  }
  for (size_t i = 0, next = 0; i < sockets.size(); i++) {
    const ConnectionMatch& match = found.matches[i];
    if (match.id == 0 || match.is_unaccepted) continue;
    CR_ASSIGN(Bytes bytes, match.needs_drain ? Result<Bytes>(std::move(emptied[next++].incoming))
                                             : peek_bytes(fds[i]));
    sockets[i]->state = TcpState::kOnOtherNode;
    sockets[i]->data = store_bytes(capture, std::move(bytes));
  }
  return listeners;
}

void translate_to_job_addresses(const JobContext& context, std::span<TcpSocket> sockets) {
  if (context.restart_count == 0) return;
  for (TcpSocket& socket : sockets) {
    translate_address(context.supervisor, kAskJobAddress, socket.address, true);
    translate_address(context.supervisor, kAskJobAddress, socket.peer_address, true);
  }
}

}  // namespace cr
