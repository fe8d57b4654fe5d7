// The data that waits in a socket: peeking at it, storing it in the image, and sending it again.
#pragma once

#include "ckpt/state/kind.h"

namespace cr {

// A datagram, or a piece of a stream that has one sender and at most one set of descriptors.
struct Packet {
  Bytes sender;
  Bytes body;
  int sender_pid = 0;        // If the receiver has asked for credentials.
  Vector<Fd> descriptors;    // Copies of those in flight, from a peek.
  Vector<OpenFileId> files;  // The same, as the image names them.
};
using Packets = Vector<Packet>;

// Copy what waits to be read, and leave it there. The first is for TCP.
Result<Bytes> peek_bytes(int fd);
Result<Packets> peek_packets(int fd);

// The kernel shows an empty packet to only one such peek. Warns if `packets` has any.
void warn_of_empty_packets(std::span<const Packet> packets, Text holder);

// Bytes in flight are contents of the image.
ContentId store_bytes(Capture& capture, Bytes bytes);
Result<Bytes> load_bytes(const Restoration& restoration, ContentId content);

struct SavedPacket {
  Bytes sender;
  uint32_t size = 0;
  int sender_pid = 0;
  Vector<OpenFileId> files;

  template <class V>
  void fields(V& v) {
    v(1, "sender", sender);
    v(2, "size", size);
    v(3, "sender_pid", sender_pid);
    v(4, "files", files);
  }
};

struct SavedQueue {
  Vector<SavedPacket> packets;
  ContentId content = kNoContent;  // Their bodies, one after another.

  template <class V>
  void fields(V& v) {
    v(1, "packets", packets);
    v(2, "content", content);
  }
};

SavedQueue store_packets(Capture& capture, std::span<const Packet> packets);
Result<Packets> load_packets(const Restoration& restoration, const SavedQueue& queue);

// Sends what fits without waiting, and removes it from `rest`. Returns 0 or a lasting error.
long send_some(int fd, ByteView& rest);
// To the socket's peer if `to` is empty.
long send_packet(int fd, ByteView body, const Bytes& to = {});
// Sends all of a packet through a Unix socket, with its descriptors, and in its sender's name where
// the caller may use that. Returns 0 or an error.
long send_unix_packet(int fd, const Packet& packet, const Bytes& to = {});

}  // namespace cr
