#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/sockets/socket.h"
#include "ckpt/state/sockets/tcp_buffers.h"

namespace cr {
namespace {

struct KnownOption {
  int level;
  int name;
  OptionStage stage = OptionStage::kLast;
};

constexpr OptionStage kEarly = OptionStage::kBeforeBinding;

constexpr KnownOption kKnownOptions[] = {
    {SOL_SOCKET, SO_REUSEADDR},
    {SOL_SOCKET, SO_REUSEPORT, kEarly},
    {SOL_SOCKET, SO_BINDTODEVICE, kEarly},
    {SOL_SOCKET, SO_BROADCAST, kEarly},
    {SOL_SOCKET, SO_SNDBUF},
    {SOL_SOCKET, SO_RCVBUF},
    {SOL_SOCKET, SO_KEEPALIVE},
    {SOL_SOCKET, SO_LINGER},
    {SOL_SOCKET, SO_OOBINLINE},
    {SOL_SOCKET, SO_DONTROUTE},
    {SOL_SOCKET, SO_RCVLOWAT},
    {SOL_SOCKET, SO_RCVTIMEO},
    {SOL_SOCKET, SO_SNDTIMEO},
    {SOL_SOCKET, SO_PASSCRED},
    {SOL_SOCKET, SO_PASSSEC},
    {SOL_SOCKET, SO_PEEK_OFF},
    {SOL_SOCKET, SO_TIMESTAMP},
    {SOL_SOCKET, SO_TIMESTAMPNS},
    {SOL_SOCKET, SO_BUSY_POLL},
    {SOL_SOCKET, SO_ZEROCOPY},
    {IPPROTO_IP, IP_TOS},
    {SOL_SOCKET, SO_PRIORITY},  // After IP_TOS, which changes it.
    {IPPROTO_IP, IP_TTL},
    {IPPROTO_IP, IP_FREEBIND, kEarly},
    {IPPROTO_IP, IP_PKTINFO},
    {IPPROTO_IP, IP_RECVERR},
    {IPPROTO_IP, IP_RECVTOS},
    {IPPROTO_IP, IP_RECVTTL},
    {IPPROTO_IP, IP_MTU_DISCOVER},
    {IPPROTO_IP, IP_MULTICAST_TTL},
    {IPPROTO_IP, IP_MULTICAST_LOOP},
    {IPPROTO_IPV6, IPV6_V6ONLY, kEarly},
    {IPPROTO_IPV6, IPV6_TCLASS},
    {IPPROTO_IPV6, IPV6_UNICAST_HOPS},
    {IPPROTO_IPV6, IPV6_RECVPKTINFO},
    {IPPROTO_IPV6, IPV6_RECVERR},
    {IPPROTO_TCP, TCP_NODELAY},
    {IPPROTO_TCP, TCP_CORK},
    {IPPROTO_TCP, TCP_KEEPIDLE},
    {IPPROTO_TCP, TCP_KEEPINTVL},
    {IPPROTO_TCP, TCP_KEEPCNT},
    {IPPROTO_TCP, TCP_SYNCNT},
    {IPPROTO_TCP, TCP_LINGER2},
    {IPPROTO_TCP, TCP_DEFER_ACCEPT},
    {IPPROTO_TCP, TCP_USER_TIMEOUT},
    {IPPROTO_TCP, TCP_NOTSENT_LOWAT},
    {IPPROTO_TCP, TCP_CONGESTION},
    {IPPROTO_UDP, UDP_CORK},
};

bool is_buffer_size(int level, int name) {
  return level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_RCVBUF);
}

SocketOptions read_all(int fd) {
  SocketOptions options;
  for (const KnownOption& known : kKnownOptions) {
    uint8_t value[32] = {};
    socklen_t size = sizeof value;
    if (sys(SYS_getsockopt, fd, known.level, known.name, value, &size) < 0) size = 0;
    options.push_back({known.level, known.name, Bytes(value, value + size)});
  }
  return options;
}

}  // namespace

SocketOptions OptionReader::read(int fd) {
  const int family = int_option(fd, SOL_SOCKET, SO_DOMAIN);
  const int type = int_option(fd, SOL_SOCKET, SO_TYPE);
  auto defaults = std::ranges::find_if(defaults_, [&](const Defaults& known) {
    return known.family == family && known.type == type;
  });
  if (defaults == defaults_.end()) {
    const Fd fresh = new_socket(family, type).value_or({});
    defaults = defaults_.insert(defaults, {family, type, read_all(fresh.get())});
  }
  const bool is_tcp = family != AF_UNIX && type == SOCK_STREAM;
  SocketOptions all = read_all(fd);
  SocketOptions changed;
  for (size_t i = 0; i < all.size(); i++) {
    SocketOption& option = all[i];
    if (option.value == defaults->options[i].value) continue;
    // Setting a size that the kernel chose would stop it from choosing.
    if (is_tcp && is_buffer_size(option.level, option.name) && !is_buffer_fixed(fd, option.name)) {
      continue;
    }
    changed.push_back(std::move(option));
  }
  return changed;
}

bool has_option(const SocketOptions& options, int level, int name) {
  return std::ranges::any_of(options, [&](const SocketOption& option) {
    return option.level == level && option.name == name;
  });
}

void apply_options(int fd, const SocketOptions& options, OptionStage stage) {
  for (const SocketOption& option : options) {
    const bool is_due = std::ranges::any_of(kKnownOptions, [&](const KnownOption& known) {
      return known.level == option.level && known.name == option.name && known.stage == stage;
    });
    if (!is_due) continue;
    if (int size = 0;
        is_buffer_size(option.level, option.name) && option.value.size() == sizeof size) {
      std::memcpy(&size, option.value.data(), sizeof size);
      set_int_option(fd, SOL_SOCKET, option.name, size / 2);  // The kernel doubles it.
    } else {
      sys(SYS_setsockopt, fd, option.level, option.name, option.value.data(), option.value.size());
    }
  }
}

}  // namespace cr
