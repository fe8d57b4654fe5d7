// What all families of sockets share. An address is the bytes of its sockaddr.
#pragma once

#include <sys/socket.h>

#include "ckpt/state/kind.h"
#include "ckpt/state/objects/queries.h"

namespace cr {

inline constexpr int kNoWait = MSG_DONTWAIT | MSG_NOSIGNAL;

// -1 if the socket has no such option.
int int_option(int fd, int level, int name);
long set_int_option(int fd, int level, int name, int value);

// AF_UNSPEC for a file that is no socket.
int family_of(const LiveFile& file);

bool is_ip(const LiveFile& file, int type, int protocol);

Result<Fd> new_socket(int family, int type, int protocol = 0);
Bytes local_address(int fd);
Bytes peer_address(int fd);  // Empty if it has none.
long bind_to(int fd, const Bytes& address);
long connect_to(int fd, const Bytes& address);
// Leaves the socket connected, as a blocking call would, but gives up after a while.
long connect_and_wait(int fd, const Bytes& address);
Result<Fd> accept_from(int listener);

// Labels the file for `ckpt inspect` and for messages.
void set_label(Capture& capture, const LiveFile& file, String label);

struct SocketOption {
  int level = 0;
  int name = 0;
  Bytes value;

  template <class V>
  void fields(V& v) {
    v(1, "level", level);
    v(2, "name", name);
    v(3, "value", value);
  }
};
using SocketOptions = Vector<SocketOption>;

// Finds the options in which sockets differ from a new one of their sort.
class OptionReader {
 public:
  SocketOptions read(int fd);

 private:
  struct Defaults {
    int family;
    int type;
    SocketOptions options;
  };
  Vector<Defaults> defaults_;
};

bool has_option(const SocketOptions& options, int level, int name);

enum class OptionStage : uint8_t { kBeforeBinding, kLast };

// An option that this host refuses is left at its default.
void apply_options(int fd, const SocketOptions& options, OptionStage stage);

// Bytes in flight are contents of the image.
ContentId store_bytes(Capture& capture, Bytes bytes);
Result<Bytes> load_bytes(const Restoration& restoration, ContentId content);

struct Packet {
  Bytes sender;
  Bytes body;
  bool has_descriptors = false;
};

// Copy what waits to be read, and leave it there. The first returns one packet for a whole stream.
Packet peek_stream(int fd);
Vector<Packet> peek_packets(int fd);

struct SavedPacket {
  Bytes sender;
  uint32_t size = 0;

  template <class V>
  void fields(V& v) {
    v(1, "sender", sender);
    v(2, "size", size);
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
Result<Vector<Packet>> load_packets(const Restoration& restoration, const SavedQueue& queue);

// Sends what fits without waiting, and removes it from `rest`. Returns 0 or an error but EAGAIN.
long send_some(int fd, ByteView& rest);
// To the socket's peer if `to` is empty.
long send_packet(int fd, ByteView body, const Bytes& to = {});

}  // namespace cr
