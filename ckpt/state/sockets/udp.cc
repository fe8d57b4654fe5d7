// Saves and restores UDP sockets. Unread datagrams are sent again from their senders' addresses, if
// this host has those addresses. Other datagrams are lost, which UDP allows.
#include <linux/sockios.h>
#include <netinet/in.h>

#include <algorithm>

#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

struct UdpSocket {
  OpenFileId file = kNoOpenFile;
  int family = 0;
  Bytes address;
  Bytes peer_address;
  SocketOptions options;
  SavedQueue queue;
  bool reading_shut = false;
  bool writing_shut = false;
  bool had_error = false;   // An error was pending. The datagrams are then not saved.
  bool had_unsent = false;  // UDP_CORK or MSG_MORE was holding back part of a datagram.

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "family", family);
    v(3, "address", address);
    v(4, "peer_address", peer_address);
    v(5, "options", options);
    v(6, "queue", queue);
    v(7, "reading_shut", reading_shut);
    v(8, "writing_shut", writing_shut);
    v(9, "had_error", had_error);
    v(10, "had_unsent", had_unsent);
  }
};

Result<UdpSocket> capture_socket(CaptureContext& capture, const LiveFile& file,
                                 OptionReader& options) {
  const String holder = describe_holder(capture, file.holders[0]);
  UdpSocket socket{.file = file.id,
                   .family = family_of(file),
                   .address = local_address(file.fd),
                   .peer_address = peer_address(file.fd),
                   .reading_shut = poll_for(file.fd, POLLRDHUP),
                   .writing_shut = poll_for(file.fd, POLLHUP),
                   .had_error = poll_for(file.fd, POLLERR),
                   .had_unsent = ioctl_count(file.fd, SIOCOUTQ) > 0};
  CR_ASSIGN(socket.options, options.read(file.fd, holder));
  const Endpoint local = Endpoint::of(socket.address);
  set_label(capture, file, cat("UDP ", local.show()));
  // A peek or a send would consume the pending error, which the job has yet to see.
  if (socket.had_error) return socket;
  // is_shut_for_writing() tries a send, which would bind a socket that has no port, or discard
  // corked data.
  if (!socket.reading_shut && local.port != 0 && !socket.had_unsent) {
    const Endpoint self = local.is_wildcard() ? local.on_loopback() : local;
    socket.writing_shut = is_shut_for_writing(file.fd, self.address(socket.family));
  }
  CR_ASSIGN(const Packets packets, peek_packets(file.fd));
  warn_of_empty_packets(packets, holder);
  socket.queue = store_packets(capture, packets);
  return socket;
}

Result<Fd> open_unbound(const UdpSocket& socket) {
  CR_ASSIGN(Fd fd, new_socket(socket.family, SOCK_DGRAM));
  apply_options(fd.get(), socket.options, OptionStage::kBeforeBinding);
  return fd;
}

Result<Fd> open_socket(const UdpSocket& socket, const Vector<UdpSocket>& all) {
  CR_ASSIGN(Fd fd, open_unbound(socket));
  apply_options(fd.get(), socket.options, OptionStage::kBeforeData);
  const Endpoint local = Endpoint::of(socket.address);
  if (local.port == 0) return fd;
  const auto has_the_port = [&](const UdpSocket& other) {
    return Endpoint::of(other.address).port == local.port;
  };
  if (std::ranges::count_if(all, has_the_port) > 1) {
    set_int_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  }
  if (socket.peer_address.empty()) {
    CR_TRY(check(bind_or_use_loopback(fd.get(), socket.family, local),
                 "cannot bind the job's UDP port ", local.show()));
  } else if (bind_to(fd.get(), socket.address) < 0) {
    log_warning("the job's UDP socket cannot have its address ", local.show(), " and gets another");
  }
  return fd;
}

void connect_socket(int fd, const UdpSocket& socket) {
  // connect() on a UDP socket only sets the destination, and sends nothing.
  if (socket.peer_address.empty() || connect_to(fd, socket.peer_address) == 0) return;
  log_warning("the job's UDP socket has no route to ", Endpoint::of(socket.peer_address).show());
}

void apply_final_state(int fd, const UdpSocket& socket) {
  apply_options(fd, socket.options, OptionStage::kAfterData);
  clear_port_sharing(fd, socket.options);
  // shutdown() takes effect without a peer too, although it then returns ENOTCONN.
  if (socket.reading_shut) sys(SYS_shutdown, fd, SHUT_RD);
  if (socket.writing_shut) sys(SYS_shutdown, fd, SHUT_WR);
  const String name = cat("the UDP socket ", Endpoint::of(socket.address).show());
  if (socket.had_error) log_warning(name, " loses its pending error and its unread datagrams");
  if (socket.had_unsent) log_warning(name, " loses a datagram that it had not yet sent");
}

bool resend(const Packet& packet, int receiver, const Vector<UdpSocket>& sockets,
            const Vector<Fd>& fds) {
  const Endpoint sender = Endpoint::of(packet.sender);
  if (!sender.is_on_this_host()) return false;
  Endpoint to = Endpoint::of(local_address(receiver));
  if (to.is_wildcard()) to = sender.with_port(to.port);
  if (to.is_v4() ? to.ip[12] >= 224 : to.ip[0] == 0xff)
    return false;  // Other programs would get a multicast or broadcast too.
  const auto owner = std::ranges::find_if(sockets, [&](const UdpSocket& socket) {
    const Endpoint local = Endpoint::of(socket.address);
    return local.port == sender.port && (local.is_wildcard() || local.ip == sender.ip);
  });
  if (owner != sockets.end()) {
    return send_packet(fds[owner - sockets.begin()].get(), packet.body,
                       to.address(owner->family)) >= 0;
  }
  const Fd temporary_peer = new_socket(sender.family(), SOCK_DGRAM).value_or({});
  return bind_to(temporary_peer.get(), sender.address(sender.family())) == 0 &&
         send_packet(temporary_peer.get(), packet.body, to.address(sender.family())) >= 0;
}

struct UdpSockets {
  using Record = ListRecord<UdpSocket, "sockets">;

  static bool claims(const LiveFile& file) { return is_ip(file, SOCK_DGRAM, IPPROTO_UDP); }

  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    Record record;
    OptionReader options;
    for (const LiveFile& file : files) {
      CR_ASSIGN(record.items.emplace_back(), capture_socket(capture, file, options));
    }
    return record;
  }

  static Status check(const Record& record, const RestoreContext& /*restore_context*/) {
    for (const UdpSocket& socket : record.items) {
      if (socket.family != AF_INET && socket.family != AF_INET6) {
        return failure("the image is damaged: a UDP socket is malformed");
      }
      CR_ASSIGN(const Fd probe, open_unbound(socket));
      if (socket.peer_address.empty() && bind_to(probe.get(), socket.address) == -EADDRINUSE) {
        return wrong_host("another program is using the job's UDP port ",
                          Endpoint::of(socket.address).show(),
                          "; stop it, or restart on another host");
      }
    }
    return {};
  }

  static Status restore(const Record& record, ReopenedFiles& reopened) {
    Vector<Fd> fds;
    for (const UdpSocket& socket : record.items) {
      CR_ASSIGN(fds.emplace_back(), open_socket(socket, record.items));
      connect_socket(fds.back().get(), socket);
    }
    for (size_t i = 0; i < fds.size(); i++) {
      const UdpSocket& socket = record.items[i];
      CR_ASSIGN(const Packets packets, load_packets(reopened.restore_context, socket.queue));
      size_t lost = 0;
      for (const Packet& packet : packets) {
        // A connected socket accepts datagrams only from its peer.
        const bool is_taken = socket.peer_address.empty() ||
                              Endpoint::of(socket.peer_address) == Endpoint::of(packet.sender);
        lost += is_taken && resend(packet, fds[i].get(), record.items, fds) ? 0 : 1;
      }
      if (lost != 0) {
        log_warning("the UDP socket ", Endpoint::of(socket.address).show(), " loses ", lost,
                    " unread datagrams that cannot be sent to it again");
      }
    }
    for (size_t i = 0; i < fds.size(); i++) {
      apply_final_state(fds[i].get(), record.items[i]);
      CR_TRY(reopened.provide(record.items[i].file, std::move(fds[i])));
    }
    return {};
  }
};

}  // namespace

extern const Kind kUdpSocketKind = make_kind<UdpSockets>(33, "UDP socket");

}  // namespace cr
