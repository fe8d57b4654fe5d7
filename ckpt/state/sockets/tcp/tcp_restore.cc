// Restores TCP sockets: binds their ports, makes each connection again and resends its bytes.
#include <netinet/tcp.h>

#include <algorithm>
#include <tuple>

#include "ckpt/base/sort_unique.h"
#include "ckpt/state/sockets/tcp/node_connections.h"
#include "ckpt/state/sockets/tcp/tcp.h"
#include "ckpt/state/sockets/tcp/tcp_buffers.h"
#include "ckpt/state/sockets/tcp/tcp_table.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

// Whether only the peer has closed. Once both sides have closed, the socket has no peer address to
// restore.
bool is_half_closed(const TcpSocket& socket) {
  return socket.state == TcpState::kPeerClosed && !socket.writing_shut;
}

// Sets SO_REUSEADDR, so that the job's sockets can share their ports until all are bound.
Result<Fd> open_socket(int family, const SocketOptions& options) {
  CR_ASSIGN(Fd fd, new_socket(family, SOCK_STREAM));
  set_int_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  apply_options(fd.get(), options, OptionStage::kBeforeBinding);
  return fd;
}

// Binds to `wanted` if possible, or else to loopback or to another port. A connection works under
// any address, although the job may remember the old address.
long bind_any_port_if_needed(int fd, int family, Endpoint wanted) {
  if (bind_to(fd, wanted.address(family)) == 0) return 0;
  if (!wanted.is_on_this_host()) wanted = wanted.on_loopback();
  if (bind_to(fd, wanted.address(family)) == 0) return 0;
  return bind_to(fd, wanted.with_port(0).address(family));
}

// Binds to the saved port. Waits for sockets in TIME_WAIT that could not be cleared, up to a
// minute.
Status bind_exactly(int fd, const TcpSocket& socket) {
  constexpr int64_t kTimeout = 70 * kSecond;
  const int64_t start = monotonic_now();
  long result = bind_or_use_loopback(fd, socket.family, socket.local());
  const Endpoint local =
      socket.local().is_on_this_host() ? socket.local() : socket.local().on_loopback();
  // Connections of the last run may linger with an SO_REUSEPORT that the job has since cleared.
  if (result == -EADDRINUSE) {
    set_int_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    result = bind_to(fd, local.address(socket.family));
  }
  if (result == -EADDRINUSE) {
    log_warning("waiting up to a minute for the job's TCP port ", socket.local().show());
  }
  while (result == -EADDRINUSE && monotonic_now() - start < kTimeout) {
    sleep_for(100 * kMillisecond);
    result = bind_to(fd, local.address(socket.family));
  }
  if (result == 0) return {};
  Error error = system_failure(result, "cannot bind the job's TCP port ", socket.local().show());
  error.exit_status = kExitWrongHost;
  return error;
}

Status connect_from(int fd, const TcpSocket& socket, const Endpoint& target) {
  return check(connect_and_wait(fd, target.address(socket.family)),
               "cannot connect the job's socket to ", target.show());
}

// Makes a connection, and returns the ends for `server` and `client`, in that order.
Result<std::pair<Fd, Fd>> make_pair(const TcpSocket& server, const TcpSocket& client,
                                    bool same_ports) {
  const auto place = [&](const TcpSocket& s) {
    return same_ports ? s.local() : s.local().with_port(0);
  };
  CR_ASSIGN(const Fd listener, open_socket(server.family, server.options));
  CR_ASSIGN(Fd near, open_socket(client.family, client.options));
  // The temporary listener must not share a port with another program.
  set_int_option(listener.get(), SOL_SOCKET, SO_REUSEPORT, 0);
  CR_TRY(check(bind_any_port_if_needed(near.get(), client.family, place(client)),
               "cannot bind a TCP socket"));
  CR_TRY(check(bind_any_port_if_needed(listener.get(), server.family, place(server)),
               "cannot bind a TCP socket"));
  CR_TRY(check(sys(SYS_listen, listener.get(), 8), "cannot listen on a TCP socket"));
  CR_TRY(connect_from(near.get(), client, Endpoint::of(local_address(listener.get()))));
  for (;;) {
    CR_ASSIGN(Fd far, accept_from(listener.get()));
    if (Endpoint::of(peer_address(far.get())) == Endpoint::of(local_address(near.get()))) {
      return std::pair(std::move(far), std::move(near));
    }
  }
}

Result<std::pair<Fd, Fd>> make_pair(const TcpSocket& server, const TcpSocket& client) {
  auto pair = make_pair(server, client, true);
  return pair.ok() ? std::move(pair) : make_pair(server, client, false);
}

class TcpRestorer {
 public:
  TcpRestorer(const Vector<TcpSocket>& sockets, const RestoreContext& restore_context)
      : sockets_(sockets), restore_context_(restore_context), fds_(sockets.size()) {}

  // `connect_other_nodes` runs once the sockets that need their ports have them.
  Result<Vector<Fd>> run(FunctionRef<Status(std::span<Fd>)> connect_other_nodes) {
    clear_ports();
    // Bind everything before listening, because a port can be shared only until a socket listens on
    // it.
    for (size_t i = 0; i < sockets_.size(); i++) CR_TRY(make(i));
    for (size_t i = 0; i < sockets_.size(); i++) {
      if (sockets_[i].state != TcpState::kListening) continue;
      // Use the largest backlog for now, since the job may have lowered it after its clients
      // connected.
      CR_TRY(check(sys(SYS_listen, fds_[i].get(), INT32_MAX), "cannot listen on ",
                   sockets_[i].local().show()));
      // A waiting connection inherits the options that the listener has when the client connects.
      apply_options(fds_[i].get(), sockets_[i].options, OptionStage::kBeforeData);
    }
    CR_TRY(queue_clients());
    CR_TRY(connect_other_nodes(fds_));
    for (size_t i = 0; i < sockets_.size(); i++) {
      const int fd = fds_[i].get();
      if (sockets_[i].writing_shut) sys(SYS_shutdown, fd, SHUT_WR);
      if (sockets_[i].reading_shut) sys(SYS_shutdown, fd, SHUT_RD);
      if (sockets_[i].state == TcpState::kListening) sys(SYS_listen, fd, sockets_[i].backlog);
      apply_all_options(fd, sockets_[i].options);
      clear_port_sharing(fd, sockets_[i].options);
    }
    return std::move(fds_);
  }

 private:
  void clear_ports() const {
    Vector<Endpoint> ports;
    for (const TcpSocket& socket : sockets_) {
      if (socket.local().port != 0) ports.push_back(socket.local());
    }
    sort_and_deduplicate(ports);
    TcpTable table;
    for (const Endpoint& port : ports) clear_time_wait(port, table);
  }

  Status resend(const TcpSocket& socket, int sender, int receiver) const {
    CR_ASSIGN(const Bytes bytes, load_bytes(restore_context_, socket.data));
    if (refill(sender, receiver, bytes)) return {};
    return wrong_host("this host's TCP buffers cannot hold the job's ", human_size(bytes.size()),
                      " in flight; raise net.core.wmem_max");
  }

  bool shares_port(const TcpSocket& socket) const {
    return needs_its_port(socket) && std::ranges::any_of(sockets_, [&](const TcpSocket& other) {
             return &other != &socket && needs_its_port(other) &&
                    other.local().port == socket.local().port;
           });
  }

  Status make(size_t i) {
    const TcpSocket& socket = sockets_[i];
    if (fds_[i].valid() || socket.leads_to_other_node()) return {};
    switch (socket.state) {
      case TcpState::kConnected:
        return make_connection(i, socket.peer);
      case TcpState::kPeerClosed:
      case TcpState::kPeerOutside:
      case TcpState::kReset:
        return make_disconnected(i);
      default:
        break;
    }
    CR_ASSIGN(fds_[i], open_socket(socket.family, socket.options));
    if (shares_port(socket)) set_int_option(fds_[i].get(), SOL_SOCKET, SO_REUSEPORT, 1);
    if (needs_its_port(socket)) return bind_exactly(fds_[i].get(), socket);
    if (socket.state == TcpState::kWaiting)
      bind_any_port_if_needed(fds_[i].get(), socket.family, socket.local());
    return {};
  }

  Status make_connection(size_t a, size_t b) {
    // A TCP socket can be connected to itself.
    if (a == b) {
      CR_ASSIGN(fds_[a], open_socket(sockets_[a].family, sockets_[a].options));
      bind_any_port_if_needed(fds_[a].get(), sockets_[a].family, sockets_[a].local());
      CR_TRY(connect_from(fds_[a].get(), sockets_[a], Endpoint::of(local_address(fds_[a].get()))));
    } else {
      CR_ASSIGN(std::tie(fds_[a], fds_[b]), make_pair(sockets_[a], sockets_[b]));
      CR_TRY(resend(sockets_[b], fds_[a].get(), fds_[b].get()));
    }
    return resend(sockets_[a], fds_[b].get(), fds_[a].get());
  }

  // Restores a socket whose peer is gone. A temporary peer sends the unread bytes and then closes.
  // The temporary peer takes the real peer's port only if the real peer has closed, and never
  // listens on that port.
  Status make_disconnected(size_t i) {
    const TcpSocket& socket = sockets_[i];
    const Endpoint loopback = socket.local().on_loopback().with_port(0);
    TcpSocket near{.family = socket.family, .address = loopback.address(socket.family)};
    // IPV6_V6ONLY cannot be set after the socket is bound.
    if (has_option(socket.options, IPPROTO_IPV6, IPV6_V6ONLY)) {
      near.options.push_back({IPPROTO_IPV6, IPV6_V6ONLY, raw_bytes(1)});
    }
    Fd temporary_peer;
    if (is_half_closed(socket)) {
      const TcpSocket peer{.family = socket.family, .address = socket.peer_address};
      CR_ASSIGN(std::tie(fds_[i], temporary_peer), make_pair(socket, peer));
    } else {
      CR_ASSIGN(std::tie(temporary_peer, fds_[i]), make_pair(near, near));
    }
    CR_TRY(resend(socket, temporary_peer.get(), fds_[i].get()));
    if (socket.state != TcpState::kPeerClosed) {
      await_delivery(temporary_peer.get(), fds_[i].get());
      reset_on_close(temporary_peer.get());
      return {};
    }
    // Deliver everything before closing, because the kernel drops a closed socket's unsent bytes if
    // the reader stalls for long.
    sys(SYS_shutdown, temporary_peer.get(), SHUT_WR);
    receive_until_fin(fds_[i].get());
    return {};
  }

  Status queue_clients() const {
    Vector<size_t> clients;
    for (size_t i = 0; i < sockets_.size(); i++) {
      if (sockets_[i].state == TcpState::kWaiting) clients.push_back(i);
    }
    std::ranges::sort(clients, {}, [&](size_t i) { return sockets_[i].place; });
    for (const size_t i : clients) {
      Endpoint target = sockets_[i].remote();
      if (!target.is_on_this_host()) target = target.on_loopback();
      const bool is_ours = std::ranges::any_of(sockets_, [&](const TcpSocket& other) {
        return other.state == TcpState::kListening && other.local().port == target.port;
      });
      if (!is_ours) return failure("the image is damaged: a TCP client waits for no listener");
      CR_TRY(connect_from(fds_[i].get(), sockets_[i], target));
      CR_TRY(resend(sockets_[i], fds_[i].get(), -1));
    }
    return {};
  }

  const Vector<TcpSocket>& sockets_;
  const RestoreContext& restore_context_;
  Vector<Fd> fds_;
};

// Reports connections that got new ports. This is not a warning, because the last run's TIME_WAIT
// makes it common on the same host.
void report_new_ports(const Vector<TcpSocket>& sockets, const Vector<Fd>& fds) {
  size_t moved = 0;
  for (size_t i = 0; i < fds.size(); i++) {
    const TcpSocket& socket = sockets[i];
    const Bytes peer = peer_address(fds[i].get());
    const bool has_peer = socket.state == TcpState::kConnected ||
                          socket.state == TcpState::kWaiting || is_half_closed(socket);
    if (!has_peer || peer.empty()) continue;
    if (Endpoint::of(local_address(fds[i].get())).port != socket.local().port ||
        Endpoint::of(peer).port != socket.remote().port) {
      moved++;
    }
  }
  if (moved == 0) return;
  log_info(moved, " of the job's connected TCP sockets could not have their old ports. They work ",
           "as before, but getsockname() and getpeername() give the new ports");
}

}  // namespace

Status TcpSockets::check(const Record& record, const RestoreContext& restore_context) {
  const bool moves_ports = restore_context.context.spans_nodes();
  TcpTable table;
  for (const TcpSocket& socket : record.items) {
    if (socket.peer >= record.items.size() ||
        (socket.family != AF_INET && socket.family != AF_INET6) ||
        (socket.leads_to_other_node() && !moves_ports)) {
      return failure("the image is damaged: a TCP socket is malformed");
    }
    if (moves_ports || !needs_its_port(socket) ||
        has_option(socket.options, SOL_SOCKET, SO_REUSEPORT))
      continue;
    CR_TRY(check_port(socket.family, socket.local(),
                      has_option(socket.options, IPPROTO_IPV6, IPV6_V6ONLY), table));
  }
  return {};
}

Status TcpSockets::restore(const Record& record, ReopenedFiles& reopened) {
  Vector<TcpSocket> sockets = record.items;
  Vector<MovedPort> moved;
  if (reopened.agent != nullptr)
    moved = translate_to_real_addresses(reopened.restore_context.context, sockets);
  const auto connect_other_nodes = [&](std::span<Fd> fds) {
    return reopened.agent != nullptr ? restore_node_connections(reopened, sockets, moved, fds)
                                     : Status();
  };
  CR_ASSIGN(Vector<Fd> fds,
            TcpRestorer(sockets, reopened.restore_context).run(connect_other_nodes));
  report_new_ports(sockets, fds);
  for (size_t i = 0; i < fds.size(); i++) {
    const TcpSocket& socket = record.items[i];
    if (socket.state == TcpState::kPeerOutside) {
      log_warning("the TCP connection to ", socket.remote().show(),
                  ", which is outside the job, comes back reset");
    } else if (socket.outside_clients != 0) {
      log_warning("clients from outside the job that waited at ", socket.local().show(),
                  " are gone");
    }
    CR_TRY(reopened.provide(socket.file, std::move(fds[i])));
  }
  return {};
}

}  // namespace cr
