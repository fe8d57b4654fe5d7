#include "ckpt/state/sockets/tcp/tcp_table.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "ckpt/state/sockets/socket.h"

namespace cr {
namespace {

// Parses "0100007F:1F90". The address is printed as 32-bit words in the host's byte order.
Endpoint parse_endpoint(Text text) {
  constexpr size_t kWordDigits = 8;
  const Text digits = take_until(text, ':');
  Endpoint endpoint = Endpoint::of(Bytes(sizeof(sockaddr_in)));
  size_t at = digits.size() == kWordDigits ? 12 : 0;
  for (size_t i = 0; i < digits.size() && at < endpoint.ip.size(); i += kWordDigits, at += 4) {
    const auto word = parse_unsigned(digits.substr(i, kWordDigits), 16).value_or(0);
    std::memcpy(&endpoint.ip[at], &word, 4);
  }
  endpoint.port = static_cast<uint16_t>(parse_unsigned(text, 16).value_or(0));
  return endpoint;
}

void read_entries(const String& path, Vector<TcpEntry>& entries) {
  const String table = read_file(path).value_or({});
  Text rest = table;
  for (take_until(rest, '\n'); !rest.empty();) {
    Text line = take_until(rest, '\n');
    TcpEntry& entry = entries.emplace_back();
    take_word(line);
    entry.local = parse_endpoint(take_word(line));
    entry.peer = parse_endpoint(take_word(line));
    entry.state = static_cast<int>(parse_unsigned(take_word(line), 16).value_or(0));
    Text queues = take_word(line);
    take_until(queues, ':');
    entry.unread = parse_unsigned(queues, 16).value_or(0);
    for (int skipped = 0; skipped < 4; skipped++) take_word(line);
    entry.held = take_word(line) != "0";
  }
}

long try_binding(int family, const Endpoint& local, bool v6_only, bool reuse) {
  const Fd probe = new_socket(family, SOCK_STREAM).value_or({});
  set_int_option(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, static_cast<int>(v6_only));
  set_int_option(probe.get(), SOL_SOCKET, SO_REUSEADDR, static_cast<int>(reuse));
  return bind_to(probe.get(), local.address(family));
}

bool may_collide(const Endpoint& a, const Endpoint& b) {
  return a.is_wildcard() || b.is_wildcard() || a.ip == b.ip;
}

// Binds `fd` so that it sends from the address `peer`. The peer's end may be in TIME_WAIT too, and
// then that address cannot be bound. But a socket that is bound to the IPv4 broadcast address sends
// from the address that the route gives it.
bool bind_as_peer(int fd, const Endpoint& peer) {
  if (bind_to(fd, peer.address(peer.family())) == 0) return true;
  Endpoint broadcast = peer;
  std::fill(broadcast.ip.end() - 4, broadcast.ip.end(), 0xff);
  return peer.is_v4() && peer.is_on_this_host() && bind_to(fd, broadcast.address(AF_INET)) == 0;
}

}  // namespace

std::span<const TcpEntry> TcpTable::all() {
  if (!entries_) {
    read_entries("/proc/thread-self/net/tcp", entries_.emplace());
    read_entries("/proc/thread-self/net/tcp6", *entries_);
    std::ranges::sort(*entries_, {},
                      [](const TcpEntry& entry) { return std::tie(entry.local, entry.peer); });
  }
  return *entries_;
}

std::span<const TcpEntry> TcpTable::on_port(uint16_t port) {
  const auto port_of = [](const TcpEntry& entry) { return entry.local.port; };
  return {std::ranges::lower_bound(all(), port, {}, port_of),
          std::ranges::upper_bound(all(), port, {}, port_of)};
}

const TcpEntry* TcpTable::find(const Endpoint& local, const Endpoint& peer) {
  const auto entries = on_port(local.port);
  const auto found = std::ranges::lower_bound(
      entries, std::tie(local, peer), {},
      [](const TcpEntry& entry) { return std::tie(entry.local, entry.peer); });
  return found != entries.end() && found->local == local && found->peer == peer ? &*found : nullptr;
}

Status check_port(int family, const Endpoint& local, bool v6_only, TcpTable& table) {
  if (try_binding(family, local, v6_only, true) != -EADDRINUSE) return {};
  for (const TcpEntry& entry : table.on_port(local.port)) {
    if (entry.held && may_collide(entry.local, local)) {
      return wrong_host("another program is using the job's TCP port ", local.show(),
                        "; stop it, or restart on another host");
    }
  }
  return {};
}

// Sends a SYN from the old peer's address. The TIME_WAIT socket answers with an ACK that fits no
// connection, and the RST in reply to that ends TIME_WAIT. Nothing listens on the port, so the SYN
// reaches no program.
void clear_time_wait(const Endpoint& local, TcpTable& table) {
  if (try_binding(local.family(), local, false, true) != -EADDRINUSE) return;
  const auto entries = table.on_port(local.port);
  if (std::ranges::any_of(entries, &TcpEntry::held)) return;
  for (const TcpEntry& entry : entries) {
    if (!may_collide(entry.local, local)) continue;
    const int family = entry.local.family();
    const Fd old_peer = new_socket(family, SOCK_STREAM).value_or({});
    set_int_option(old_peer.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (!bind_as_peer(old_peer.get(), entry.peer)) continue;
    connect_to(old_peer.get(), entry.local.address(family));
  }
}

}  // namespace cr
