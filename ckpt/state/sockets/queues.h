// Handles the data that waits in a socket: peeks at it, stores it in the image, and sends it again.
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

// A datagram, or a piece of a stream that has one sender and at most one set of descriptors.
struct Packet {
  Bytes sender;  // The sender's socket address.
  Bytes body;
  int sender_pid = 0;        // Set only if the receiver has asked for credentials.
  Vector<Fd> descriptors;    // Copies of the descriptors in flight.
  Vector<OpenFileId> files;  // The image's ids of those descriptors.
};
using Packets = Vector<Packet>;

// These copy the unread data and leave it in the socket. peek_bytes() is for TCP.
Result<Bytes> peek_bytes(int fd);
Result<Packets> peek_packets(int fd);

// Warns if `packets` has an empty packet. With SO_PEEK_OFF the kernel shows an empty packet only
// once, so the next checkpoint will miss it.
void warn_of_empty_packets(std::span<const Packet> packets, Text holder);

// These store queued bytes as a content of the image, and load them again.
ContentId store_bytes(CaptureContext& capture, Bytes bytes);
Result<Bytes> load_bytes(const RestoreContext& restore_context, ContentId content);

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
  ContentId content = kNoContent;  // The bodies of the packets, concatenated.

  template <class V>
  void fields(V& v) {
    v(1, "packets", packets);
    v(2, "content", content);
  }
};

SavedQueue store_packets(CaptureContext& capture, std::span<const Packet> packets);
Result<Packets> load_packets(const RestoreContext& restore_context, const SavedQueue& queue);

// Sends as much as fits without blocking, and removes it from `rest`. Returns 0, or a negative
// errno if retrying would not help.
long send_some(int fd, ByteView& rest);
// Sends to the socket's peer if `to` is empty.
long send_packet(int fd, ByteView body, const Bytes& to = {});
// Sends a whole packet through a Unix socket, with its descriptors. Uses the original sender's
// process id in the credentials if the kernel allows that. Returns 0 or a negative errno.
long send_unix_packet(int fd, const Packet& packet, const Bytes& to = {});

}  // namespace cr
