#include "ckpt/sys/channel.h"

#include <poll.h>
#include <sys/random.h>

#include <charconv>
#include <cstring>

#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr Text kPeer = "another ckpt process";

struct DescriptorControl {
  alignas(cmsghdr) uint8_t bytes[CMSG_SPACE(Channel::kMaxDescriptors * sizeof(int))] = {};
};

Result<Fd> new_socket() {
  return checked_fd(sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
                    "cannot make a socket");
}

ucred peer_of(int socket) {
  ucred peer{.pid = 0, .uid = ~0U, .gid = ~0U};
  socklen_t size = sizeof peer;
  sys(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

// Retries while the kernel is short of memory. The peer is often waiting for this message, and has
// no other way to learn that sending it failed.
template <class... Args>
long send_with_retries(long call, Args... args) {
  return retry_during_shortage([&] { return sys_retry(call, args...); });
}

Error lost_peer(long result) {
  return system_failure(result == 0 || result == -ECONNRESET ? -EPIPE : result, "lost touch with ",
                        kPeer);
}

}  // namespace

SocketName::SocketName(uint64_t nonce) {
  address.sun_family = AF_UNIX;
  char* name = address.sun_path + 1;
  char* end = std::to_chars(name + Text("ckpt-").copy(name, 5), name + 32, nonce).ptr;
  size = static_cast<socklen_t>(address_of(end) - address_of(&address));
}

uint64_t random_nonce() {
  uint64_t nonce = 0;
  if (sys(SYS_getrandom, &nonce, sizeof nonce, GRND_NONBLOCK) != sizeof nonce) {
    nonce = static_cast<uint64_t>(read_clock(CLOCK_REALTIME)) ^ static_cast<uint64_t>(own_tid())
                                                                    << 40;
  }
  return nonce | 1;  // Callers use zero to mean "no nonce".
}

Result<std::pair<Channel, Channel>> Channel::pair() {
  int ends[2] = {-1, -1};
  CR_TRY(check(sys(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends),
               "cannot make a socket"));
  return std::pair(Channel(Fd(ends[0])), Channel(Fd(ends[1])));
}

Result<Fd> Channel::listen(uint64_t nonce) {
  CR_ASSIGN(Fd socket, new_socket());
  const SocketName name(nonce);
  CR_TRY(check(sys(SYS_bind, socket.get(), &name.address, name.size), "cannot name a socket"));
  CR_TRY(check(sys(SYS_listen, socket.get(), SOMAXCONN), "cannot listen on a socket"));
  return socket;
}

Result<Channel> Channel::connect(uint64_t nonce) {
  CR_ASSIGN(Fd socket, new_socket());
  const SocketName name(nonce);
  CR_TRY(check(sys_retry(SYS_connect, socket.get(), &name.address, name.size), "cannot reach ",
               kPeer));
  Channel channel(std::move(socket));
  CR_TRY(channel.check_peer());
  return channel;
}

Result<Channel> Channel::accept(int listener) {
  CR_ASSIGN(Fd socket, checked_fd(sys_retry(SYS_accept4, listener, nullptr, nullptr, SOCK_CLOEXEC),
                                  "cannot accept a call from ", kPeer));
  Channel channel(std::move(socket));
  CR_TRY(channel.check_peer());
  return channel;
}

int Channel::peer_pid() const { return peer_of(fd()).pid; }

Status Channel::check_peer() const {
  const uid_t peer = peer_of(fd()).uid;
  if (peer == 0 || peer == sys(SYS_geteuid)) return {};
  return system_failure(-EPERM, "user ", peer, " may not take part in this job's checkpoints");
}

Status Channel::send(uint32_t type, ByteView body, std::span<const int> descriptors) const {
  Header header{type, static_cast<uint32_t>(body.size())};
  iovec piece{&header, sizeof header};
  DescriptorControl control;
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1};
  if (!descriptors.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    *rights = {CMSG_LEN(descriptors.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  long sent = send_with_retries(SYS_sendmsg, fd(), &message, MSG_NOSIGNAL);
  if (sent == -ETOOMANYREFS) {
    return transient_failure(
        "this user has too many descriptors in flight between processes; raise ulimit -n");
  }
  if (sent <= 0 && sent != -ENOBUFS && sent != -ENOMEM) return lost_peer(sent);
  for (; sent > 0 && !body.empty(); body = body.subspan(std::max(sent, 0L))) {
    sent = send_with_retries(SYS_sendto, fd(), body.data(), body.size(), MSG_NOSIGNAL, nullptr, 0);
  }
  if (sent > 0) return {};
  // Part of the message is missing. Without a shutdown, the peer would wait for ever, or would read
  // the next message as the rest of this one.
  sys(SYS_shutdown, fd(), SHUT_RDWR);
  return lost_peer(sent);
}

Result<Message> Channel::receive() const {
  Header header{};
  iovec piece{&header, sizeof header};
  DescriptorControl control;
  msghdr raw{.msg_iov = &piece,
             .msg_iovlen = 1,
             .msg_control = control.bytes,
             .msg_controllen = sizeof control.bytes};
  long got = sys_retry(SYS_recvmsg, fd(), &raw, MSG_WAITALL | MSG_CMSG_CLOEXEC);
  if (got != sizeof header) return lost_peer(std::min(got, 0L));

  Message message{.type = header.type, .body = Bytes(header.body_size)};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&raw)) {
    const auto* numbers = reinterpret_cast<const int*>(CMSG_DATA(rights));
    for (int number : std::span(numbers, (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int))) {
      message.descriptors.emplace_back(number);
    }
  }
  if ((raw.msg_flags & MSG_CTRUNC) != 0) {
    return system_failure(-EMFILE, "cannot take descriptors from ", kPeer);
  }
  for (size_t done = 0; done < header.body_size; done += got) {
    got = sys_retry(SYS_read, fd(), message.body.data() + done, header.body_size - done);
    if (got <= 0) return lost_peer(got);
  }
  return message;
}

bool wait_readable(int fd, int64_t timeout) {
  pollfd watched{.fd = fd, .events = POLLIN};
  timespec limit = to_timespec(timeout);
  return sys_retry(SYS_ppoll, &watched, 1, timeout < 0 ? nullptr : &limit, nullptr, 0) > 0;
}

}  // namespace cr
