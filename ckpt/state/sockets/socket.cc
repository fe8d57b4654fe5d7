#include "ckpt/state/sockets/socket.h"

#include <algorithm>
#include <cstring>

#include "ckpt/sys/function_ref.h"

namespace cr {
namespace {

constexpr int kPatienceMs = 10000;

Bytes read_address(long call, int fd) {
  Bytes address(sizeof(sockaddr_storage));
  socklen_t size = address.size();
  address.resize(sys(call, fd, address.data(), &size) < 0 ? 0 : size);
  return address;
}

// With an offset set, each peek goes on where the last one ended.
auto peek_from_start(int fd) {
  const int offset = int_option(fd, SOL_SOCKET, SO_PEEK_OFF);
  set_int_option(fd, SOL_SOCKET, SO_PEEK_OFF, 0);
  return AtScopeExit([=] { set_int_option(fd, SOL_SOCKET, SO_PEEK_OFF, offset); });
}

// Peeking installs a copy of each descriptor that is in flight.
bool close_passed_descriptors(msghdr& message) {
  constexpr int kScmPidfd = 4;
  bool any = false;
  const auto* control = static_cast<const uint8_t*>(message.msg_control);
  for (size_t at = 0; at + sizeof(cmsghdr) <= message.msg_controllen;) {
    const auto* header = reinterpret_cast<const cmsghdr*>(control + at);
    at += CMSG_ALIGN(header->cmsg_len);
    if (header->cmsg_level != SOL_SOCKET) continue;
    if (header->cmsg_type != SCM_RIGHTS && header->cmsg_type != kScmPidfd) continue;
    any |= header->cmsg_type == SCM_RIGHTS;
    const auto* fds = reinterpret_cast<const int*>(header + 1);
    for (size_t i = 0; i < (header->cmsg_len - sizeof *header) / sizeof(int); i++) {
      sys(SYS_close, fds[i]);
    }
  }
  return any || (message.msg_flags & MSG_CTRUNC) != 0;
}

// Appends up to `most` bytes to the packet. Returns the kernel's result.
long peek_into(int fd, Packet& packet, size_t most, int flags) {
  const size_t before = packet.body.size();
  packet.body.resize(before + most);
  iovec part{packet.body.data() + before, most};
  sockaddr_storage sender{};
  alignas(cmsghdr) uint8_t control[2048];
  msghdr message{&sender, sizeof sender, &part, 1, control, sizeof control, 0};
  const long size = sys(SYS_recvmsg, fd, &message, MSG_PEEK | MSG_DONTWAIT | flags);
  packet.body.resize(before + std::clamp<long>(size, 0, static_cast<long>(most)));
  if (size < 0) return size;
  const auto* first = reinterpret_cast<const uint8_t*>(&sender);
  packet.sender.assign(first, first + message.msg_namelen);
  packet.has_descriptors |= close_passed_descriptors(message);
  return size;
}

}  // namespace

int int_option(int fd, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return sys(SYS_getsockopt, fd, level, name, &value, &size) < 0 ? -1 : value;
}

long set_int_option(int fd, int level, int name, int value) {
  return sys(SYS_setsockopt, fd, level, name, &value, sizeof value);
}

int family_of(const LiveFile& file) {
  return S_ISSOCK(file.status.st_mode) ? int_option(file.fd, SOL_SOCKET, SO_DOMAIN) : AF_UNSPEC;
}

bool is_ip(const LiveFile& file, int type, int protocol) {
  const int family = family_of(file);
  return (family == AF_INET || family == AF_INET6) &&
         int_option(file.fd, SOL_SOCKET, SO_TYPE) == type &&
         int_option(file.fd, SOL_SOCKET, SO_PROTOCOL) == protocol;
}

Result<Fd> new_socket(int family, int type, int protocol) {
  const long fd = sys(SYS_socket, family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
  if (fd == -EAFNOSUPPORT && family == AF_INET6) {
    return wrong_host("the job has an IPv6 socket, and this host has no IPv6");
  }
  return adopt(fd, "cannot make a socket");
}

Bytes local_address(int fd) { return read_address(SYS_getsockname, fd); }

Bytes peer_address(int fd) { return read_address(SYS_getpeername, fd); }

long bind_to(int fd, const Bytes& address) {
  return sys(SYS_bind, fd, address.data(), address.size());
}

long connect_to(int fd, const Bytes& address) {
  return sys(SYS_connect, fd, address.data(), address.size());
}

long connect_and_wait(int fd, const Bytes& address) {
  const auto flags = without_blocking(fd);
  const long result = connect_to(fd, address);
  if (result != -EINPROGRESS) return result;
  polls(fd, POLLOUT, kPatienceMs);
  return connect_to(fd, address);
}

Result<Fd> accept_from(int listener) {
  polls(listener, POLLIN, kPatienceMs);
  return adopt(sys(SYS_accept4, listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK),
               "cannot connect two of the job's sockets");
}

void set_label(Capture& capture, const LiveFile& file, String label) {
  capture.snapshot.open_files[file.id - 1].label = std::move(label);
}

ContentId store_bytes(Capture& capture, Bytes bytes) {
  return bytes.empty() ? kNoContent : capture.image.add(std::move(bytes));
}

Result<Bytes> load_bytes(const Restoration& restoration, ContentId content) {
  if (content == kNoContent) return Bytes();
  if (content > restoration.image.content_count() ||
      restoration.image.info(content).size > 2 * kGiB) {
    return failure("the image is damaged: a socket has the wrong content");
  }
  return restoration.image.read_all(content);
}

Packet peek_stream(int fd) {
  Packet stream;
  const size_t size = unread_bytes(fd);
  if (size == 0) return stream;
  if (int_option(fd, SOL_SOCKET, SO_DOMAIN) != AF_UNIX &&
      int_option(fd, SOL_SOCKET, SO_PEEK_OFF) < 0) {
    peek_into(fd, stream, size, 0);
    return stream;
  }
  // A peek stops wherever the sender's credentials change.
  const auto offset = peek_from_start(fd);
  while (stream.body.size() < size && peek_into(fd, stream, size - stream.body.size(), 0) > 0) {
  }
  return stream;
}

Vector<Packet> peek_packets(int fd) {
  constexpr size_t kUsualSize = 4096;
  Vector<Packet> packets;
  if (!polls(fd, POLLIN)) return packets;
  // Once a sequence of packets is shut down, its end looks like an empty packet.
  const bool may_end =
      int_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_SEQPACKET && polls(fd, POLLRDHUP);
  size_t left = unread_bytes(fd);
  const auto offset = peek_from_start(fd);
  while (!may_end || left > 0) {
    Packet packet;
    const long size = peek_into(fd, packet, kUsualSize, MSG_TRUNC);
    if (size == -ECONNRESET) continue;  // Reported once, ahead of the packets.
    if (size < 0) break;
    if (packet.body.size() < static_cast<size_t>(size)) peek_into(fd, packet, size - kUsualSize, 0);
    packet.body.shrink_to_fit();
    left -= std::min(left, packet.body.size());
    packets.push_back(std::move(packet));
  }
  return packets;
}

SavedQueue store_packets(Capture& capture, std::span<const Packet> packets) {
  SavedQueue queue;
  Bytes bodies;
  for (const Packet& packet : packets) {
    queue.packets.push_back({packet.sender, static_cast<uint32_t>(packet.body.size())});
    bodies.insert(bodies.end(), packet.body.begin(), packet.body.end());
  }
  queue.content = store_bytes(capture, std::move(bodies));
  return queue;
}

Result<Vector<Packet>> load_packets(const Restoration& restoration, const SavedQueue& queue) {
  CR_ASSIGN(const Bytes bodies, load_bytes(restoration, queue.content));
  ByteView rest = bodies;
  Vector<Packet> packets;
  for (const SavedPacket& saved : queue.packets) {
    if (saved.size > rest.size()) return failure("the image is damaged: a packet has no content");
    packets.push_back({saved.sender, Bytes(rest.data(), rest.data() + saved.size)});
    rest = rest.subspan(saved.size);
  }
  return packets;
}

long send_some(int fd, ByteView& rest) {
  while (!rest.empty()) {
    const long put = send_packet(fd, rest);
    if (put <= 0) return put == -EAGAIN ? 0 : put;
    rest = rest.subspan(put);
  }
  return 0;
}

long send_packet(int fd, ByteView body, const Bytes& to) {
  return sys(SYS_sendto, fd, body.data(), body.size(), kNoWait, to.empty() ? nullptr : to.data(),
             to.size());
}

}  // namespace cr
