#include "ckpt/state/sockets/endpoint.h"

#include <netinet/in.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr size_t kV4Offset = 12;
constexpr std::array<uint8_t, 16> kAnyV4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

Endpoint Endpoint::of(const Bytes& address) {
  Endpoint endpoint;
  if (sockaddr_in v4{}; address.size() == sizeof v4) {
    std::memcpy(&v4, address.data(), sizeof v4);
    endpoint = {__builtin_bswap16(v4.sin_port), kAnyV4};
    std::memcpy(&endpoint.ip[kV4Offset], &v4.sin_addr, sizeof v4.sin_addr);
  } else if (sockaddr_in6 v6{}; address.size() == sizeof v6) {
    std::memcpy(&v6, address.data(), sizeof v6);
    endpoint = {__builtin_bswap16(v6.sin6_port), {}, v6.sin6_scope_id};
    std::memcpy(endpoint.ip.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
  }
  return endpoint;
}

Bytes Endpoint::address(int family) const {
  if (family == AF_INET) {
    sockaddr_in v4{AF_INET, __builtin_bswap16(port)};
    std::memcpy(&v4.sin_addr, &ip[kV4Offset], sizeof v4.sin_addr);
    return raw_bytes(v4);
  }
  sockaddr_in6 v6{AF_INET6, __builtin_bswap16(port), 0, {}, scope};
  std::memcpy(&v6.sin6_addr, ip.data(), ip.size());
  return raw_bytes(v6);
}

bool Endpoint::is_v4() const { return std::memcmp(ip.data(), kAnyV4.data(), kV4Offset) == 0; }

int Endpoint::family() const { return is_v4() ? AF_INET : AF_INET6; }

bool Endpoint::is_wildcard() const { return ip == kAnyV4 || ip == Endpoint().ip; }

bool Endpoint::is_on_this_host() const {
  const Fd probe = new_socket(family(), SOCK_DGRAM).value_or({});
  return bind_to(probe.get(), with_port(0).address(family())) == 0;
}

Endpoint Endpoint::on_loopback() const {
  Endpoint loopback{port};
  if (is_v4()) {
    loopback.ip = kAnyV4;
    loopback.ip[kV4Offset] = IN_LOOPBACKNET;
  }
  loopback.ip.back() = 1;
  return loopback;
}

Endpoint Endpoint::ipv4_loopback() { return Endpoint{.ip = kAnyV4}.on_loopback(); }

String Endpoint::show() const {
  if (is_v4()) return cat(ip[12], ".", ip[13], ".", ip[14], ".", ip[15], ":", port);
  String text = "[";
  bool shortened = false;
  for (size_t i = 0; i < ip.size(); i += 2) {
    const unsigned group = ip[i] << 8 | ip[i + 1];
    if (group != 0 || (shortened && !text.ends_with("::"))) {
      text += cat(i == 0 || text.ends_with(':') ? "" : ":", Hex{group});
    } else if (!std::exchange(shortened, true)) {
      text += "::";
    }
  }
  return cat(text, "]:", port);
}

long bind_or_use_loopback(int fd, int family, const Endpoint& wanted) {
  const long result = bind_to(fd, wanted.address(family));
  if (result != -EADDRNOTAVAIL && result != -ENODEV) return result;
  log_warning("this host does not have the job's address ", wanted.show(), "; using ",
              wanted.on_loopback().show());
  return bind_to(fd, wanted.on_loopback().address(family));
}

Result<Fd> bind_all_addresses(uint16_t port) {
  Result<Fd> socket = new_socket(AF_INET6, SOCK_STREAM);
  const int family = socket.ok() ? AF_INET6 : AF_INET;
  if (!socket.ok()) socket = new_socket(AF_INET, SOCK_STREAM);
  if (!socket.ok()) return socket;
  set_int_option(socket->get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  CR_TRY(check(bind_to(socket->get(), Endpoint{port}.address(family)), "cannot bind a TCP socket"));
  return socket;
}

}  // namespace cr
