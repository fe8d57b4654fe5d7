// Restores Unix sockets: binds their names, connects them again and resends their queued packets.
#include <algorithm>
#include <tuple>

#include "ckpt/state/sockets/unix/unix_names.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

using Pair = std::pair<Fd, Fd>;

Result<Pair> make_pair(int type) {
  int ends[2];
  CR_TRY(check(sys(SYS_socketpair, AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends),
               "cannot make a pair of sockets"));
  return Pair(Fd(ends[0]), Fd(ends[1]));
}

bool has_lost_peer(const UnixSocket& socket) {
  return socket.state == UnixState::kPeerClosed || socket.state == UnixState::kPeerOutside;
}

// Whether the socket is bound to its name. An accepted socket only shows its listener's name.
bool is_bound_to_name(const UnixSocket& socket) {
  return !socket.name.empty() &&
         (socket.type == SOCK_DGRAM || socket.state == UnixState::kListening ||
          socket.state == UnixState::kUnconnected);
}

class UnixRestorer {
 public:
  UnixRestorer(const Vector<UnixSocket>& sockets, const ReopenedFiles& reopened)
      : sockets_(sockets),
        reopened_(reopened),
        restore_context_(reopened.restore_context),
        fds_(sockets.size()),
        temporary_peers_(sockets.size()) {}

  Result<Vector<Fd>> run() {
    // Connections come first, because making them binds their listeners' names for a moment.
    for (size_t i = 0; i < sockets_.size(); i++) CR_TRY(make_connection(i));
    // Sockets whose file had been removed go first, because another socket may have taken their
    // name.
    for (const bool has_file : {false, true}) {
      for (size_t i = 0; i < sockets_.size(); i++) {
        if (sockets_[i].has_file == has_file) CR_TRY(make_single(i));
      }
    }
    for (size_t i = 0; i < sockets_.size(); i++) CR_TRY(refill(i));
    for (size_t i = 0; i < sockets_.size(); i++) CR_TRY(connect_datagram_socket(i));
    for (size_t i = 0; i < sockets_.size(); i++) finish(i);
    return std::move(fds_);
  }

 private:
  UnixName name_of(size_t i) const { return {sockets_[i], restore_context_}; }

  bool is_mutual(size_t i) const {
    const UnixSocket& socket = sockets_[i];
    return socket.state == UnixState::kConnected && socket.peer != i &&
           sockets_[socket.peer].state == UnixState::kConnected && sockets_[socket.peer].peer == i;
  }

  // Binds a connected end to its name if possible. The connection works without the name too.
  void try_bind_name(size_t i, int fd) const {
    if (sockets_[i].name.empty() || !name_of(i).bind(fd).ok()) return;
    if (!sockets_[i].has_file) name_of(i).remove_file();
  }

  // Makes a connected pair. Its first end shows the name of socket `i` without being bound to it,
  // as an accepted socket does.
  Result<Pair> make_pair_named_like(size_t i) const {
    const int type = sockets_[i].type;
    if (sockets_[i].name.empty() || type == SOCK_DGRAM) return make_pair(type);
    const UnixName name = name_of(i);
    CR_ASSIGN(const Fd listener, new_socket(AF_UNIX, type));
    CR_ASSIGN(Fd client, new_socket(AF_UNIX, type));
    if (!name.bind(listener.get()).ok()) return make_pair(type);
    sys(SYS_listen, listener.get(), 1);
    const long result =
        name.with_address([&](const Bytes& to) { return connect_to(client.get(), to); });
    if (!sockets_[i].has_file) name.remove_file();
    if (result < 0) return make_pair(type);
    CR_ASSIGN(Fd server, accept_from(listener.get()));
    return Pair(std::move(server), std::move(client));
  }

  bool is_listened_on(const String& name) const {
    return std::ranges::any_of(sockets_, [&](const UnixSocket& socket) {
      return socket.state == UnixState::kListening && socket.name == name;
    });
  }

  Status make_connection(size_t i) {
    if (fds_[i].valid()) return {};
    if (has_lost_peer(sockets_[i]) && !is_bound_to_name(sockets_[i])) {
      CR_ASSIGN(std::tie(fds_[i], temporary_peers_[i]), make_pair_named_like(i));
    } else if (is_mutual(i)) {
      size_t server = i;
      size_t client = sockets_[i].peer;
      const String& other = sockets_[client].name;
      if (!other.empty() && (sockets_[i].name.empty() || is_listened_on(other))) {
        std::swap(server, client);
      }
      CR_ASSIGN(std::tie(fds_[server], fds_[client]), make_pair_named_like(server));
      if (sockets_[i].type != SOCK_DGRAM) try_bind_name(client, fds_[client].get());
    }
    return {};
  }

  // Creates and binds a socket that is not one end of a connection, such as a listener.
  Status make_single(size_t i) {
    const UnixSocket& socket = sockets_[i];
    if (socket.state == UnixState::kWaiting || (fds_[i].valid() && !is_bound_to_name(socket)))
      return {};
    if (!fds_[i].valid()) {
      CR_ASSIGN(fds_[i], new_socket(AF_UNIX, socket.type));
    }
    const bool is_unlinked = socket.has_path() && !socket.has_file;
    if (is_unlinked && !name_of(i).check_free().ok()) {
      CR_TRY(check(bind_to(fds_[i].get(), unix_address("")), "cannot bind a Unix socket"));
    } else if (!socket.name.empty()) {
      CR_TRY(name_of(i).bind(fds_[i].get()));
    }
    if (socket.state == UnixState::kListening) CR_TRY(listen(i));
    if (!is_unlinked || unix_name(local_address(fds_[i].get())).starts_with('\0')) return {};
    // The socket's file had been removed. Make all connections that need the name before removing
    // the file again.
    if (socket.type == SOCK_DGRAM) CR_TRY(connect_before_unlinking(i));
    name_of(i).remove_file();
    return {};
  }

  Status connect_before_unlinking(size_t i) {
    for (size_t other = 0; other < sockets_.size(); other++) {
      if (sockets_[other].state != UnixState::kConnected || sockets_[other].peer != i) continue;
      if (!fds_[other].valid()) {
        CR_ASSIGN(fds_[other], new_socket(AF_UNIX, SOCK_DGRAM));
      }
      CR_TRY(connect_datagram_socket(other));
    }
    return refill(i);
  }

  long with_address(size_t i, FunctionRef<long(const Bytes&)> call) const {
    const Bytes address = local_address(fds_[i].get());
    return unix_name(address).starts_with('\0') ? call(address) : name_of(i).with_address(call);
  }

  Status listen(size_t listener) {
    // Use the largest backlog for now, since the job may have lowered it after its clients
    // connected.
    CR_TRY(check(sys(SYS_listen, fds_[listener].get(), INT32_MAX), "cannot listen on ",
                 quote(show_unix_name(sockets_[listener].name))));
    Vector<size_t> clients;
    for (size_t i = 0; i < sockets_.size(); i++) {
      if (sockets_[i].state == UnixState::kWaiting && sockets_[i].peer == listener) {
        clients.push_back(i);
      }
    }
    std::ranges::sort(clients, {}, [&](size_t i) { return sockets_[i].place; });
    for (const size_t i : clients) {
      CR_ASSIGN(fds_[i], new_socket(AF_UNIX, sockets_[i].type));
      try_bind_name(i, fds_[i].get());
      CR_TRY(connect(i, listener));
      CR_ASSIGN(const Packets sent, load(sockets_[i].sent));
      CR_TRY(send_with_large_buffer(fds_[i].get(), sent));
    }
    sys(SYS_listen, fds_[listener].get(), sockets_[listener].backlog);
    return {};
  }

  Status connect(size_t i, size_t target) const {
    return check(
        with_address(target, [&](const Bytes& to) { return connect_to(fds_[i].get(), to); }),
        "cannot connect to the job's socket ", quote(show_unix_name(sockets_[target].name)));
  }

  // Loads a queue's packets, with a duplicate of each descriptor that was in flight.
  Result<Packets> load(const SavedQueue& queue) const {
    CR_ASSIGN(Packets packets, load_packets(restore_context_, queue));
    for (Packet& packet : packets) {
      for (const OpenFileId id : packet.files) {
        const auto socket = std::ranges::find(sockets_, id, &UnixSocket::file);
        const int fd = socket == sockets_.end() ? int{reopened_.provided(id)}
                                                : fds_[socket - sockets_.begin()].get();
        if (fd < 0) return failure("the image is damaged: a descriptor in flight has no file");
        CR_ASSIGN(packet.descriptors.emplace_back(),
                  checked_fd(sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor"));
      }
    }
    return packets;
  }

  // Sends a datagram again from the socket that has its sender's name, or else from a temporary
  // socket.
  Status send_datagram(size_t i, const Packet& packet) const {
    const String name = unix_name(packet.sender);
    const auto owner = std::ranges::find_if(sockets_, [&](const UnixSocket& socket) {
      return socket.type == SOCK_DGRAM && socket.name == name;
    });
    int from = name.empty() || owner == sockets_.end() ? -1 : fds_[owner - sockets_.begin()].get();
    Fd made;
    if (from < 0) {
      CR_ASSIGN(made, new_socket(AF_UNIX, SOCK_DGRAM));
      if (name.starts_with('\0')) bind_to(made.get(), packet.sender);
      from = made.get();
    }
    Status sent;
    const long reached = with_address(i, [&](const Bytes& to) {
      sent = send_with_large_buffer(from, {&packet, 1}, to);
      return 0L;
    });
    CR_TRY(
        check(reached, "cannot reach the job's socket ", quote(show_unix_name(sockets_[i].name))));
    return sent;
  }

  Status refill(size_t i) {
    if (std::exchange(refilled_[i], 1) != 0) return {};
    CR_ASSIGN(const Packets packets, load(sockets_[i].queue));
    const int from = is_mutual(i) ? fds_[sockets_[i].peer].get() : temporary_peers_[i].get();
    if (from < 0) {
      for (const Packet& packet : packets) {
        if (sockets_[i].type == SOCK_DGRAM) CR_TRY(send_datagram(i, packet));
      }
      return {};
    }
    return send_with_large_buffer(from, packets);
  }

  // Connects a datagram socket to its destination.
  Status connect_datagram_socket(size_t i) {
    const UnixSocket& socket = sockets_[i];
    if (socket.type != SOCK_DGRAM || !peer_address(fds_[i].get()).empty()) return {};
    if (socket.state == UnixState::kConnected) return connect(i, socket.peer);
    if (!has_lost_peer(socket)) return {};
    CR_ASSIGN(temporary_peers_[i], new_socket(AF_UNIX, SOCK_DGRAM));
    bind_to(temporary_peers_[i].get(), unix_address(""));
    connect_to(fds_[i].get(), local_address(temporary_peers_[i].get()));
    return {};
  }

  void finish(size_t i) {
    const UnixSocket& socket = sockets_[i];
    const int fd = fds_[i].get();
    if (socket.type != SOCK_DGRAM && temporary_peers_[i].valid() &&
        (socket.was_reset ||
         (socket.state == UnixState::kPeerOutside && socket.type == SOCK_STREAM))) {
      send_packet(fd, bytes_of("!"));  // Closing with unread data resets the connection.
    }
    temporary_peers_[i].close();
    apply_final_state(fd, socket);
  }

  const Vector<UnixSocket>& sockets_;
  const ReopenedFiles& reopened_;
  const RestoreContext& restore_context_;
  Vector<Fd> fds_;
  Vector<Fd> temporary_peers_;  // Temporary sockets that act as the peers that are gone.
  Bytes refilled_ = Bytes(sockets_.size());
};

}  // namespace

Status UnixSockets::check(const Record& record, const RestoreContext& restore_context) {
  for (const UnixSocket& socket : record.items) {
    if (socket.peer >= record.items.size()) {
      return failure("the image is damaged: a Unix socket has no peer");
    }
    if (is_bound_to_name(socket) && (socket.has_file || !socket.has_path())) {
      CR_TRY(UnixName(socket, restore_context).check_free());
    }
  }
  return {};
}

Status UnixSockets::restore(const Record& record, ReopenedFiles& reopened) {
  CR_ASSIGN(Vector<Fd> fds, UnixRestorer(record.items, reopened).run());
  for (size_t i = 0; i < fds.size(); i++) {
    if (record.items[i].file == kNoOpenFile) continue;
    CR_ASSIGN(const OpenFile* saved, reopened.saved(record.items[i].file));
    if (record.items[i].has_outside_clients) {
      log_warning("clients from outside the job that waited at ", printable(saved->label),
                  " are gone");
    }
    if (record.items[i].state == UnixState::kPeerOutside) {
      log_warning("the connection of ", printable(saved->label),
                  " to a peer outside the job comes back reset");
    }
    CR_TRY(reopened.provide(record.items[i].file, std::move(fds[i])));
  }
  return {};
}

}  // namespace cr
