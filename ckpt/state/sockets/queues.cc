#include "ckpt/state/sockets/queues.h"

#include <algorithm>
#include <cstring>

#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr size_t kControlSize = 2048;  // The kernel passes at most 253 descriptors at once.

Error cannot_peek(long result) {
  return system_failure(result, "cannot copy the data that waits in one of the job's sockets");
}

void set_peek_offset(int fd, long offset) {
  set_int_option(fd, SOL_SOCKET, SO_PEEK_OFF, static_cast<int>(offset));
}

// Sets SO_PEEK_OFF to 0 until the result is destroyed. Each peek then continues after the last.
auto peek_from_start(int fd) {
  const int offset = int_option(fd, SOL_SOCKET, SO_PEEK_OFF);
  set_peek_offset(fd, 0);
  return AtScopeExit([=] { set_peek_offset(fd, offset); });
}

// Takes the sender's id and the descriptors from the control messages. A peek installs a copy of
// each descriptor that is in flight.
void take_control_messages(const msghdr& message, Packet& packet) {
  constexpr int kScmPidfd = 4;
  packet.descriptors.clear();
  const auto* control = static_cast<const uint8_t*>(message.msg_control);
  for (size_t at = 0; at + sizeof(cmsghdr) <= message.msg_controllen;) {
    const auto* header = reinterpret_cast<const cmsghdr*>(control + at);
    at += CMSG_ALIGN(header->cmsg_len);
    if (header->cmsg_level != SOL_SOCKET) continue;
    const std::span numbers(reinterpret_cast<const int*>(header + 1),
                            (header->cmsg_len - sizeof *header) / sizeof(int));
    if (header->cmsg_type == SCM_CREDENTIALS) packet.sender_pid = numbers[0];
    if (header->cmsg_type == kScmPidfd) sys(SYS_close, numbers[0]);
    if (header->cmsg_type != SCM_RIGHTS) continue;
    for (const int number : numbers) packet.descriptors.emplace_back(number);
  }
}

// Peeks at up to `most` bytes and appends them to the packet. Returns the result of recvmsg(), or
// -EMFILE if the packet's descriptors did not all fit in the caller's table.
long peek_into(int fd, Packet& packet, size_t most, int flags) {
  const size_t before = packet.body.size();
  packet.body.resize(before + most);
  iovec part{packet.body.data() + before, most};
  sockaddr_storage sender{};
  alignas(cmsghdr) uint8_t control[kControlSize];
  msghdr message{&sender, sizeof sender, &part, 1, control, sizeof control, 0};
  const long size = sys(SYS_recvmsg, fd, &message, MSG_PEEK | MSG_DONTWAIT | flags);
  packet.body.resize(before + std::clamp<long>(size, 0, static_cast<long>(most)));
  if (size < 0) return size;
  const auto* first = reinterpret_cast<const uint8_t*>(&sender);
  packet.sender.assign(first, first + message.msg_namelen);
  take_control_messages(message, packet);
  return (message.msg_flags & MSG_CTRUNC) != 0 ? -EMFILE : size;
}

// Returns how many bytes of `packet`, which was peeked at `offset`, precede the first byte that was
// sent with descriptors. A read delivers descriptors when it reaches that byte, but a peek looks
// further ahead. The boundary is found with a peek that faults on its last byte, because such a
// peek counts only the kernel buffers that it has copied completely.
Result<size_t> bytes_before_descriptors(int fd, size_t offset, Packet& packet) {
  iovec parts[] = {{packet.body.data(), packet.body.size() - 1}, {nullptr, 1}};
  msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  set_peek_offset(fd, static_cast<long>(offset));
  const long got = sys(SYS_recvmsg, fd, &message, MSG_PEEK | MSG_DONTWAIT);
  if (got < 0 && got != -EFAULT) return cannot_peek(got);
  return static_cast<size_t>(std::max(got, 0L));
}

// Splits a stream into packets. A peek stops after descriptors, and wherever the sender changes.
Result<Packets> peek_unix_stream(int fd) {
  Packets packets;
  const size_t size = unread_bytes(fd);
  const auto restore_offset = peek_from_start(fd);
  for (size_t offset = 0; offset < size;) {
    Packet packet;
    set_peek_offset(fd, static_cast<long>(offset));
    const long got = peek_into(fd, packet, size - offset, 0);
    // FIONREAD also counts urgent bytes that were already read.
    if (got == 0 || got == -EAGAIN) break;
    if (got < 0) return cannot_peek(got);
    if (!packet.descriptors.empty()) {
      CR_ASSIGN(const size_t plain, bytes_before_descriptors(fd, offset, packet));
      if (plain > 0) {
        packet.body.resize(plain);
        packet.descriptors.clear();
      }
    }
    packet.body.shrink_to_fit();
    offset += packet.body.size();
    packets.push_back(std::move(packet));
  }
  return packets;
}

Result<Packets> peek_datagrams(int fd) {
  constexpr size_t kUsualSize = 4096;
  Packets packets;
  // After a SOCK_SEQPACKET socket is shut down, its end of file looks like an empty packet.
  const bool may_end =
      int_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_SEQPACKET && poll_for(fd, POLLRDHUP);
  size_t left = unread_bytes(fd);
  const auto restore_offset = peek_from_start(fd);
  while (!may_end || left > 0) {
    Packet packet;
    long size = peek_into(fd, packet, kUsualSize, MSG_TRUNC);
    if (size == -ECONNRESET) {
      log_warning(
          "the checkpoint has consumed a socket's report that its peer closed before "
          "reading everything; the job will see a plain end of file there");
      continue;
    }
    if (size == -EAGAIN) break;
    if (size > static_cast<long>(kUsualSize)) size = peek_into(fd, packet, size - kUsualSize, 0);
    if (size < 0) return cannot_peek(size);
    packet.body.shrink_to_fit();
    left -= std::min(left, packet.body.size());
    packets.push_back(std::move(packet));
  }
  return packets;
}

void add_control_message(Bytes& control, int type, const void* value, size_t size) {
  const cmsghdr header{CMSG_LEN(size), SOL_SOCKET, type};
  const size_t at = control.size();
  control.resize(at + CMSG_SPACE(size));
  std::memcpy(&control[at], &header, sizeof header);
  std::memcpy(&control[at + sizeof header], value, size);
}

long send_with_credentials(int pid, int fd, const Packet& packet, const Bytes& to) {
  Bytes control;
  Vector<int> numbers;
  for (const Fd& descriptor : packet.descriptors) numbers.push_back(descriptor.get());
  if (!numbers.empty()) {
    add_control_message(control, SCM_RIGHTS, numbers.data(), numbers.size() * sizeof(int));
  }
  const ucred sender{pid, static_cast<uid_t>(sys(SYS_getuid)), static_cast<gid_t>(sys(SYS_getgid))};
  if (pid != 0) add_control_message(control, SCM_CREDENTIALS, &sender, sizeof sender);
  iovec part{const_cast<uint8_t*>(packet.body.data()), packet.body.size()};
  const msghdr message{.msg_name = to.empty() ? nullptr : const_cast<uint8_t*>(to.data()),
                       .msg_namelen = static_cast<socklen_t>(to.size()),
                       .msg_iov = &part,
                       .msg_iovlen = 1,
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  return sys(SYS_sendmsg, fd, &message, kNoWait);
}

}  // namespace

Result<Bytes> peek_bytes(int fd) {
  Packet stream;
  const size_t size = unread_bytes(fd);
  if (size == 0) return Bytes();
  const int offset = int_option(fd, SOL_SOCKET, SO_PEEK_OFF);
  if (offset >= 0) set_peek_offset(fd, 0);
  const long got = peek_into(fd, stream, size, 0);
  if (offset >= 0) set_peek_offset(fd, offset);
  if (got < 0) return cannot_peek(got);
  return std::move(stream.body);
}

Result<Packets> peek_packets(int fd) {
  if (!poll_for(fd, POLLIN)) return Packets();
  const bool is_stream = int_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
  return is_stream ? peek_unix_stream(fd) : peek_datagrams(fd);
}

void warn_of_empty_packets(std::span<const Packet> packets, Text holder) {
  if (std::ranges::none_of(packets, [](const Packet& packet) { return packet.body.empty(); }))
    return;
  log_warning(holder,
              " has an empty datagram waiting. This image has it, but a later one will lack it "
              "if the job has not read it by then");
}

ContentId store_bytes(CaptureContext& capture, Bytes bytes) {
  return bytes.empty() ? kNoContent : capture.image.add(std::move(bytes));
}

Result<Bytes> load_bytes(const RestoreContext& restore_context, ContentId content) {
  if (content == kNoContent) return Bytes();
  if (content > restore_context.image.content_count() ||
      restore_context.image.info(content).size > 2 * kGiB) {
    return failure("the image is damaged: a socket has the wrong content");
  }
  return restore_context.image.read_all(content);
}

SavedQueue store_packets(CaptureContext& capture, std::span<const Packet> packets) {
  SavedQueue queue;
  Bytes bodies;
  for (const Packet& packet : packets) {
    queue.packets.push_back({packet.sender, static_cast<uint32_t>(packet.body.size()),
                             packet.sender_pid, packet.files});
    bodies.insert(bodies.end(), packet.body.begin(), packet.body.end());
  }
  queue.content = store_bytes(capture, std::move(bodies));
  return queue;
}

Result<Packets> load_packets(const RestoreContext& restore_context, const SavedQueue& queue) {
  CR_ASSIGN(const Bytes bodies, load_bytes(restore_context, queue.content));
  ByteView rest = bodies;
  Packets packets;
  for (const SavedPacket& saved : queue.packets) {
    if (saved.size > rest.size()) return failure("the image is damaged: a packet has no content");
    packets.push_back({.sender = saved.sender,
                       .body = Bytes(rest.data(), rest.data() + saved.size),
                       .sender_pid = saved.sender_pid,
                       .files = saved.files});
    rest = rest.subspan(saved.size);
  }
  return packets;
}

long send_some(int fd, ByteView& rest) {
  while (!rest.empty()) {
    const long put = send_packet(fd, rest);
    if (put <= 0) return put == -EAGAIN || put == -ENOBUFS || put == -ENOMEM ? 0 : put;
    rest = rest.subspan(put);
  }
  return 0;
}

long send_packet(int fd, ByteView body, const Bytes& to) {
  return sys(SYS_sendto, fd, body.data(), body.size(), kNoWait, to.empty() ? nullptr : to.data(),
             to.size());
}

long send_unix_packet(int fd, const Packet& packet, const Bytes& to) {
  long put = send_with_credentials(packet.sender_pid, fd, packet, to);
  if (packet.sender_pid != 0 && (put == -EPERM || put == -ESRCH)) {
    put = send_with_credentials(own_pid(), fd, packet, to);
  }
  if (put < 0) return put;
  return static_cast<size_t>(put) == packet.body.size() ? 0 : -EAGAIN;
}

}  // namespace cr
