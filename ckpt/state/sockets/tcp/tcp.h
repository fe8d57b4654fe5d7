// The record and the kind for TCP sockets over IPv4 and IPv6. TCP_REPAIR needs privileges, so a
// connection within the job is made again and its queued bytes are sent again. A connection to a
// peer outside the job comes back reset.
#pragma once

#include <netinet/in.h>

#include "ckpt/protocol/barriers.h"
#include "ckpt/state/sockets/endpoint.h"
#include "ckpt/state/sockets/socket.h"

namespace cr {

enum class TcpState : uint8_t {
  kUnconnected = 0,
  kListening = 1,
  kConnected = 2,    // Connected to the socket `peer`.
  kWaiting = 3,      // Waiting for one of the job's listeners to accept it.
  kPeerClosed = 4,   // The peer has closed in order. The job reads the rest, and then the end.
  kPeerOutside = 5,  // Connected to a live peer outside the job.
  kReset = 6,        // The connection has failed, and the job has not seen the error yet.
  kOnOtherNode = 7,  // Connected to a socket of another part of the job.
  kWaitingOnOtherNode = 8,  // Waiting for a listener of another part to accept it.
};

struct TcpSocket {
  OpenFileId file = kNoOpenFile;
  int family = 0;
  TcpState state = TcpState::kUnconnected;
  uint32_t peer = 0;  // An index into the record's sockets.
  Bytes address;
  Bytes peer_address;
  uint32_t backlog = 0;
  // The number of clients from outside the job in a listener's queue.
  uint32_t outside_clients = 0;
  uint64_t place = 0;  // Orders the clients that wait in a listener's queue.
  bool reading_shut = false;
  bool writing_shut = false;
  SocketOptions options;
  // The socket's unread bytes. If it waits to be accepted, the bytes that it has written instead.
  ContentId data = kNoContent;
  ConnectionMatch other_end;  // If leads_to_other_node().

  Endpoint local() const { return Endpoint::of(address); }
  Endpoint remote() const { return Endpoint::of(peer_address); }
  bool leads_to_other_node() const {
    return state == TcpState::kOnOtherNode || state == TcpState::kWaitingOnOtherNode;
  }
  // Whether this is a listener that takes the connections to `target`.
  bool serves(const Endpoint& target) const {
    return state == TcpState::kListening && local().port == target.port &&
           (local().is_wildcard() ? target.is_on_this_host() : local().ip == target.ip) &&
           (family == AF_INET6 || target.is_v4());
  }

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "family", family);
    v(3, "state", state);
    v(4, "peer", peer);
    v(5, "address", address);
    v(6, "peer_address", peer_address);
    v(7, "backlog", backlog);
    v(8, "strangers", outside_clients);
    v(9, "place", place);
    v(10, "reading_shut", reading_shut);
    v(11, "writing_shut", writing_shut);
    v(12, "options", options);
    v(13, "data", data);
    v(14, "other_end", other_end);
  }
};

// Whether a restart must give the socket its port again.
inline bool needs_its_port(const TcpSocket& socket) {
  return socket.local().port != 0 &&
         (socket.state == TcpState::kListening || socket.state == TcpState::kUnconnected);
}

struct TcpSockets {
  struct Record {
    Vector<TcpSocket> items;
    // The sockets have job addresses. This also keeps the record in the image of a part without
    // sockets, whose restart must pass the barriers for connections too.
    bool is_of_part = false;

    template <class V>
    void fields(V& v) {
      v(1, "sockets", items);
      v(2, "is_of_part", is_of_part);
    }
  };

  static bool claims(const LiveFile& file) { return is_ip(file, SOCK_STREAM, IPPROTO_TCP); }
  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files);
  static Status check(const Record& record, const RestoreContext& restore_context);
  static Status restore(const Record& record, ReopenedFiles& reopened);
};

}  // namespace cr
