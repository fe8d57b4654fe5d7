// UDP sockets. Waiting datagrams are sent again, from their senders' addresses where this host has
// them. The rest are lost, as UDP allows.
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

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "family", family);
    v(3, "address", address);
    v(4, "peer_address", peer_address);
    v(5, "options", options);
    v(6, "queue", queue);
  }
};

Result<Fd> open_unbound(const UdpSocket& socket) {
  CR_ASSIGN(Fd fd, new_socket(socket.family, SOCK_DGRAM));
  apply_options(fd.get(), socket.options, OptionStage::kBeforeBinding);
  apply_options(fd.get(), socket.options, OptionStage::kLast);
  return fd;
}

Result<Fd> open_socket(const UdpSocket& socket) {
  CR_ASSIGN(Fd fd, open_unbound(socket));
  const Endpoint local = Endpoint::of(socket.address);
  if (local.port == 0) return fd;
  if (socket.peer_address.empty()) {
    CR_TRY(check(bind_here(fd.get(), socket.family, local), "cannot bind the job's UDP port ",
                 local.show()));
    return fd;
  }
  bind_to(fd.get(), socket.address);  // Otherwise connecting chooses one.
  // This only sets the destination, and sends nothing.
  if (connect_to(fd.get(), socket.peer_address) < 0) {
    log_warning("the job's UDP socket has no route to ", Endpoint::of(socket.peer_address).show());
  }
  return fd;
}

bool resend(const Packet& packet, int receiver, const Vector<UdpSocket>& sockets,
            const Vector<Fd>& fds) {
  const Endpoint sender = Endpoint::of(packet.sender);
  if (!sender.is_on_this_host()) return false;
  Endpoint to = Endpoint::of(local_address(receiver));
  if (to.is_wildcard()) to = sender.with_port(to.port);
  if (to.is_v4() ? to.host[12] >= 224 : to.host[0] == 0xff)
    return false;  // Others would get it too.
  const auto owner = std::ranges::find_if(sockets, [&](const UdpSocket& socket) {
    const Endpoint local = Endpoint::of(socket.address);
    return local.port == sender.port && (local.is_wildcard() || local.host == sender.host);
  });
  if (owner != sockets.end()) {
    return send_packet(fds[owner - sockets.begin()].get(), packet.body,
                       to.address(owner->family)) >= 0;
  }
  const Fd stand_in = new_socket(sender.family(), SOCK_DGRAM).value_or({});
  return bind_to(stand_in.get(), sender.address(sender.family())) == 0 &&
         send_packet(stand_in.get(), packet.body, to.address(sender.family())) >= 0;
}

struct UdpSockets {
  struct Record {
    Vector<UdpSocket> sockets;

    template <class V>
    void fields(V& v) {
      v(1, "sockets", sockets);
    }
  };

  static bool claims(const LiveFile& file) { return is_ip(file, SOCK_DGRAM, IPPROTO_UDP); }

  static Result<Record> capture(Capture& capture, std::span<const LiveFile> files) {
    Record record;
    OptionReader options;
    for (const LiveFile& file : files) {
      UdpSocket socket{file.id, family_of(file), local_address(file.fd), peer_address(file.fd),
                       options.read(file.fd)};
      // A peek would take the error away from the job.
      if (!polls(file.fd, POLLERR)) socket.queue = store_packets(capture, peek_packets(file.fd));
      set_label(capture, file, cat("UDP ", Endpoint::of(socket.address).show()));
      record.sockets.push_back(std::move(socket));
    }
    return record;
  }

  static Status check(const Record& record, const Restoration& /*restoration*/) {
    for (const UdpSocket& socket : record.sockets) {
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

  static Status restore(const Record& record, Reopening& reopening) {
    Vector<Fd> fds;
    for (const UdpSocket& socket : record.sockets) {
      CR_ASSIGN(fds.emplace_back(), open_socket(socket));
    }
    for (size_t i = 0; i < fds.size(); i++) {
      const UdpSocket& socket = record.sockets[i];
      CR_ASSIGN(const Vector<Packet> packets, load_packets(reopening.restoration, socket.queue));
      size_t lost = 0;
      for (const Packet& packet : packets)
        lost += resend(packet, fds[i].get(), record.sockets, fds) ? 0 : 1;
      if (lost != 0) {
        log_warning("the UDP socket ", Endpoint::of(socket.address).show(), " loses ", lost,
                    " unread datagrams from outside the job");
      }
    }
    for (size_t i = 0; i < fds.size(); i++) {
      CR_TRY(reopening.provide(record.sockets[i].file, std::move(fds[i])));
    }
    return {};
  }
};

}  // namespace

extern const Kind kUdpSocketKind = make_kind<UdpSockets>(33, "UDP socket");

}  // namespace cr
