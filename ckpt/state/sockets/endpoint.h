// An IP address and a port. IPv4 addresses are held in IPv4-mapped form, so that both ends of a
// connection to a dual-stack listener compare equal.
#pragma once

#include <array>
#include <compare>

#include "ckpt/base/result.h"
#include "ckpt/sys/file.h"

namespace cr {

struct Endpoint {
  uint16_t port = 0;  // In the host's byte order.
  std::array<uint8_t, 16> ip{};
  uint32_t scope = 0;  // sin6_scope_id, the interface of a link-local IPv6 address.

  // Parses a sockaddr_in or sockaddr_in6. Anything else gives the wildcard address with port 0.
  static Endpoint of(const Bytes& address);
  Bytes address(int family) const;

  bool is_v4() const;
  int family() const;  // AF_INET for an IPv4 address, and otherwise AF_INET6.
  bool is_wildcard() const;
  bool is_on_this_host() const;
  Endpoint with_port(uint16_t other) const { return {other, ip, scope}; }
  Endpoint on_loopback() const;
  static Endpoint ipv4_loopback();
  String show() const;

  auto operator<=>(const Endpoint&) const = default;
};

// Binds to `wanted`. If this host lacks the address, binds to loopback instead and warns.
long bind_or_use_loopback(int fd, int family, const Endpoint& wanted);

// Makes a TCP socket for all addresses of both families. The kernel chooses if `port` is 0.
Result<Fd> bind_all_addresses(uint16_t port);

}  // namespace cr
