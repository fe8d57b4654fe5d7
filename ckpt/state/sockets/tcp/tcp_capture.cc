// Captures TCP sockets: pairs the ends of each connection, and saves the bytes in flight.
#include <linux/sockios.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <tuple>

#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/sockets/tcp/node_connections.h"
#include "ckpt/state/sockets/tcp/tcp.h"
#include "ckpt/state/sockets/tcp/tcp_buffers.h"
#include "ckpt/state/sockets/tcp/tcp_table.h"

namespace cr {
namespace {

// Returns the peer's address. Unlike getpeername(), SO_PEERNAME also works while the socket is
// connecting and after the connection has ended.
Bytes last_peer(int fd, size_t address_size) {
  Bytes address(address_size);
  socklen_t size = address.size();
  if (sys(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERNAME, address.data(), &size) < 0) address.clear();
  return address;
}

bool has_sent_fin(int state) {
  return state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2 || state == TCP_CLOSING ||
         state == TCP_LAST_ACK;
}

bool has_received_fin(int state) {
  return state == TCP_CLOSE_WAIT || state == TCP_CLOSING || state == TCP_LAST_ACK;
}

class TcpCapture {
 public:
  TcpCapture(CaptureContext& capture, std::span<const LiveFile> files)
      : capture_(capture), files_(files) {}

  Result<Vector<TcpSocket>> run() {
    OptionReader options;
    for (size_t i = 0; i < files_.size(); i++) {
      describe(i);
      CR_ASSIGN(sockets_[i].options, options.read(fd(i), holder(i)));
    }
    match_ends();
    for (size_t i = 0; i < files_.size(); i++) {
      if (sockets_[i].state == TcpState::kPeerOutside) CR_TRY(find_unheld_peer(i));
    }
    Vector<size_t> requeued;
    if (capture_.agent != nullptr) {
      CR_ASSIGN(requeued, capture_node_connections(capture_, sockets_, files_));
    }
    for (size_t i = 0; i < files_.size(); i++) {
      if (std::ranges::count(requeued, i) != 0) continue;
      const bool listens = sockets_[i].state == TcpState::kListening;
      CR_TRY(listens ? capture_queue(i) : capture_incoming(i));
    }
    return std::move(sockets_);
  }

 private:
  int fd(size_t i) const { return files_[i].fd; }
  String holder(size_t i) const { return describe_holder(capture_, files_[i].holders[0]); }

  void describe(size_t i) {
    const tcp_info info = read_tcp_info(fd(i));
    const int state = info.tcpi_state;
    TcpSocket socket{.file = files_[i].id,
                     .family = family_of(files_[i]),
                     .address = local_address(fd(i)),
                     .place = files_[i].status.st_ino};
    socket.peer_address = last_peer(fd(i), socket.address.size());
    if (state == TCP_LISTEN) {
      socket.state = TcpState::kListening;
      // For a listener, the kernel reports the backlog in tcpi_sacked.
      socket.backlog = info.tcpi_sacked;
    } else if (state != TCP_CLOSE) {
      socket.state = has_received_fin(state) ? TcpState::kPeerClosed : TcpState::kPeerOutside;
      socket.writing_shut = has_sent_fin(state);
      socket.reading_shut = !has_received_fin(state) && poll_for(fd(i), POLLRDHUP);
    } else if (poll_for(fd(i), POLLRDHUP | POLLERR)) {
      socket.state = poll_for(fd(i), POLLERR) ? TcpState::kReset : TcpState::kPeerClosed;
      socket.writing_shut = socket.state == TcpState::kPeerClosed;
    }
    const String peer = socket.peer_address.empty() ? "" : cat(" to ", socket.remote().show());
    set_label(capture_, files_[i], cat("TCP ", socket.local().show(), peer));
    states_.push_back(state);
    sockets_.push_back(std::move(socket));
  }

  void match_ends() {
    using Ends = std::tuple<Endpoint, Endpoint, uint32_t>;
    Vector<Ends> all;
    for (uint32_t i = 0; i < sockets_.size(); i++) {
      if (states_[i] != TCP_LISTEN && states_[i] != TCP_CLOSE) {
        all.emplace_back(sockets_[i].local(), sockets_[i].remote(), i);
      }
    }
    std::ranges::sort(all);
    for (const auto& [local, remote, i] : all) {
      const auto other = std::ranges::lower_bound(all, Ends(remote, local, 0));
      if (other == all.end() || std::get<0>(*other) != remote || std::get<1>(*other) != local)
        continue;
      sockets_[i].state = TcpState::kConnected;
      sockets_[i].peer = std::get<2>(*other);
    }
  }

  // Checks whether the other end is the job's although no descriptor refers to it. It may be
  // waiting to be accepted, or closed with bytes still to deliver.
  Status find_unheld_peer(size_t i) {
    TcpSocket& socket = sockets_[i];
    const Endpoint remote = socket.remote();
    if (!remote.is_on_this_host()) return {};
    const TcpEntry* other = table_.find(remote, socket.local());
    if (other != nullptr && other->held) return {};
    if (other != nullptr && has_sent_fin(other->state)) {
      socket.state = TcpState::kPeerClosed;
      return receive_until_fin(fd(i)) ? Status() : too_full(i);
    }
    if (std::ranges::none_of(sockets_, [&](const TcpSocket& s) { return s.serves(remote); })) {
      return {};
    }
    if (other == nullptr || other->state == TCP_SYN_RECV) {
      return transient_failure(holder(i), " is still connecting to ", remote.show(),
                               "; save once the job has accepted it");
    }
    socket.state = TcpState::kWaiting;
    return {};
  }

  Status too_full(size_t i) const {
    return transient_failure(
        holder(i),
        " has more bytes in flight than this host's TCP buffers are sure to "
        "take back; save when the job has read some, or raise net.core.wmem_max");
  }

  Status lost_bytes(size_t i) const {
    return job_data_lost(
        failure("the kernel did not take back the bytes in flight at ", holder(i)));
  }

  // Saves the bytes on their way to socket `i`. Peeks at them if all have arrived, and otherwise
  // drains and refills the connection.
  Status capture_incoming(size_t i) {
    TcpSocket& socket = sockets_[i];
    if (socket.state == TcpState::kWaiting || socket.leads_to_other_node()) return {};
    if (poll_for(fd(i), POLLPRI))
      return transient_failure(holder(i), " has urgent data, which cannot be saved");
    const int sender = fd(socket.peer);
    if (socket.state == TcpState::kConnected && !flush_sender(sender, fd(i))) {
      if (!sockets_[socket.peer].writing_shut) {
        if (!can_refill(sender, fd(i))) return too_full(i);
        Bytes bytes = drain(sender, fd(i));
        if (!refill(sender, fd(i), bytes)) return lost_bytes(socket.peer);
        socket.data = store_bytes(capture_, std::move(bytes));
        return {};
      }
      if (!receive_until_fin(fd(i))) return too_full(i);
    }
    CR_ASSIGN(Bytes bytes, peek_bytes(fd(i)));
    socket.data = store_bytes(capture_, std::move(bytes));
    return {};
  }

  // Saves the clients that wait in a listener's accept queue.
  Status capture_queue(size_t listener) {
    // For a listener, the kernel reports the length of the accept queue in tcpi_unacked.
    const size_t queued = read_tcp_info(fd(listener)).tcpi_unacked;
    if (queued == 0) return {};
    Vector<size_t> clients;
    bool any_wrote = false;
    for (size_t i = 0; i < sockets_.size(); i++) {
      const TcpSocket& socket = sockets_[i];
      if (socket.state != TcpState::kWaiting || !sockets_[listener].serves(socket.remote()))
        continue;
      clients.push_back(i);
      any_wrote |= ioctl_count(fd(i), SIOCOUTQ) > 0 ||
                   table_.find(socket.remote(), socket.local())->unread > 0;
    }
    if (queued == clients.size()) return any_wrote ? requeue(listener, clients) : Status();
    // A client on another node may belong to the job, and may have written and closed.
    if (any_wrote || capture_.agent != nullptr || has_closed_client(listener))
      return not_accepted(listener);
    sockets_[listener].outside_clients = queued - std::min(queued, clients.size());
    return {};
  }

  Error not_accepted(size_t listener) const {
    return transient_failure(
        "the TCP listener at ", holder(listener), " has not accepted a client that ",
        capture_.agent != nullptr ? "may have" : "has already", " written; save once it has");
  }

  bool has_closed_client(size_t listener) {
    return std::ranges::any_of(table_.on_port(sockets_[listener].local().port),
                               [&](const TcpEntry& entry) {
                                 if (entry.held || entry.state != TCP_CLOSE_WAIT) return false;
                                 const TcpEntry* client = table_.find(entry.peer, entry.local);
                                 return client != nullptr && !client->held;
                               });
  }

  // Saves the bytes that waiting clients have written. They can be read only by accepting each
  // connection, so each client then connects again, in the same order.
  Status requeue(size_t listener, std::span<const size_t> clients) {
    for (const size_t i : clients) {
      if (ioctl_count(fd(i), SIOCOUTQNSD) > 0) return not_accepted(listener);
    }
    // With this option, a client that has sent nothing would not get back into the queue.
    const int deferral = int_option(fd(listener), IPPROTO_TCP, TCP_DEFER_ACCEPT);
    set_int_option(fd(listener), IPPROTO_TCP, TCP_DEFER_ACCEPT, 0);
    const AtScopeExit defer_again(
        [&] { set_int_option(fd(listener), IPPROTO_TCP, TCP_DEFER_ACCEPT, deferral); });
    for (size_t place = 0; place < clients.size(); place++) {
      Result<Fd> accepted = accept_from(fd(listener));
      // A failure after the first client leaves the queue in the wrong order.
      if (!accepted.ok()) return place == 0 ? accepted.error() : job_data_lost(accepted.error());
      Fd& server = *accepted;
      const Endpoint from = Endpoint::of(peer_address(server.get()));
      const auto i =
          std::ranges::find(clients, from, [&](size_t c) { return sockets_[c].local(); });
      if (i == clients.end()) {
        return job_data_lost(failure("an unknown client was queued at ", holder(listener)));
      }
      Bytes bytes = drain(fd(*i), server.get());
      reset_on_close(server.get());
      server.close();
      if (!connect_again(fd(*i), sockets_[*i].address, sockets_[*i].peer_address) ||
          !refill(fd(*i), -1, bytes))
        return lost_bytes(*i);
      if (sockets_[*i].writing_shut) sys(SYS_shutdown, fd(*i), SHUT_WR);
      sockets_[*i].place = place;
      sockets_[*i].data = store_bytes(capture_, std::move(bytes));
    }
    return {};
  }

  CaptureContext& capture_;
  std::span<const LiveFile> files_;
  Vector<TcpSocket> sockets_;
  Vector<int> states_;
  TcpTable table_;
};

}  // namespace

Result<TcpSockets::Record> TcpSockets::capture(CaptureContext& capture,
                                               std::span<const LiveFile> files) {
  CR_ASSIGN(Vector<TcpSocket> sockets, TcpCapture(capture, files).run());
  if (capture.agent != nullptr) translate_to_job_addresses(capture.snapshot.context, sockets);
  return Record{std::move(sockets), capture.agent != nullptr};
}

extern const Kind kTcpSocketKind = make_kind<TcpSockets>(32, "TCP socket");

}  // namespace cr
