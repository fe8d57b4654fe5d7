// The record and the kind for Unix stream, datagram and seqpacket sockets.
#pragma once

#include "ckpt/state/sockets/socket.h"

namespace cr {

enum class UnixState : uint8_t {
  kUnconnected = 0,
  kListening = 1,
  kConnected = 2,    // Connected to the socket `peer`.
  kWaiting = 3,      // Waiting for the listener `peer` to accept it.
  kPeerClosed = 4,   // The peer has closed its end.
  kPeerOutside = 5,  // Connected to a live peer outside the job. A restart ends the connection.
};

struct UnixSocket {
  OpenFileId file = kNoOpenFile;  // kNoOpenFile for a client that closed before it was accepted.
  int type = 0;
  UnixState state = UnixState::kUnconnected;
  uint32_t peer = 0;  // An index into the record's sockets.
  String name;  // The name that was passed to bind(). An abstract name starts with a zero byte.
  String directory;       // The directory that a relative name was resolved against.
  bool has_file = false;  // The name's path still leads to this socket.
  uint32_t mode = 0;      // The permissions of the socket's file.
  int backlog = 0;
  uint32_t place = 0;  // The position of a waiting client in its listener's queue.
  bool reading_shut = false;
  bool writing_shut = false;
  SocketOptions options;
  SavedQueue queue;                  // The socket's unread packets.
  SavedQueue sent;                   // The packets that a waiting client has written.
  bool was_reset = false;            // The peer closed without having read everything.
  bool has_outside_clients = false;  // Clients from outside the job wait in this listener's queue.

  bool has_path() const { return !name.empty() && name[0] != '\0'; }

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "type", type);
    v(3, "state", state);
    v(4, "peer", peer);
    v(5, "name", name);
    v(6, "directory", directory);
    v(7, "has_file", has_file);
    v(8, "mode", mode);
    v(9, "backlog", backlog);
    v(10, "place", place);
    v(11, "reading_shut", reading_shut);
    v(12, "writing_shut", writing_shut);
    v(13, "options", options);
    v(14, "queue", queue);
    v(15, "sent", sent);
    v(16, "was_reset", was_reset);
    v(17, "has_strangers", has_outside_clients);
  }
};

struct UnixSockets {
  using Record = ListRecord<UnixSocket, "sockets">;

  static bool claims(const LiveFile& file) { return family_of(file) == AF_UNIX; }
  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files);
  static Status check(const Record& record, const RestoreContext& restore_context);
  static Status restore(const Record& record, ReopenedFiles& reopened);
};

// Sends the packets to the socket's peer, or to `to`, with the send buffer raised to its maximum.
Status send_with_large_buffer(int fd, std::span<const Packet> packets, const Bytes& to = {});
// Repeats the job's shutdown() calls, and sets the socket's options.
void apply_final_state(int fd, const UnixSocket& socket);

String unix_name(const Bytes& address);
Bytes unix_address(Text name);
String show_unix_name(Text name);  // Shows an abstract name with "@" for its zero byte.

}  // namespace cr
