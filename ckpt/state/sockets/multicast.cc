#include "ckpt/state/sockets/multicast.h"

#include <linux/netlink.h>
#include <netinet/in.h>

#include <cstring>

#include "ckpt/state/sockets/socket.h"

namespace cr {
namespace {

struct HostGroup {
  int level;
  group_req request;
};

// Reads a table in /proc/net. Returns an empty table if the kernel lacks the protocol.
Result<String> read_table(const String& path) {
  Result<String> table = read_file(path);
  if (!table.ok() && table.error().code == ENOENT) return String();
  return table;
}

template <class Address>
HostGroup host_group(int level, uint64_t interface, const Address& address) {
  HostGroup group{level, {.gr_interface = static_cast<uint32_t>(interface)}};
  std::memcpy(&group.request.gr_group, &address, sizeof address);
  return group;
}

// Each interface has a line, which is followed by an indented line for each of its groups.
Status list_ipv4_groups(Vector<HostGroup>& groups) {
  CR_ASSIGN(const String table, read_table("/proc/thread-self/net/igmp"));
  uint64_t interface = 0;
  for (Text rest = table; !rest.empty();) {
    Text line = take_until(rest, '\n');
    if (!line.starts_with('\t')) {
      interface = parse_unsigned(take_until(line, '\t')).value_or(0);
      continue;
    }
    line = trim(line);
    const auto ip = static_cast<uint32_t>(parse_unsigned(take_word(line), 16).value_or(0));
    groups.push_back(host_group(IPPROTO_IP, interface, sockaddr_in{AF_INET, 0, {ip}}));
  }
  return {};
}

Status list_ipv6_groups(Vector<HostGroup>& groups) {
  CR_ASSIGN(const String table, read_table("/proc/thread-self/net/igmp6"));
  for (Text rest = table; !rest.empty();) {
    Text line = take_until(rest, '\n');
    const uint64_t interface = parse_unsigned(take_word(line)).value_or(0);
    take_word(line);
    const Text digits = take_word(line);
    sockaddr_in6 address{AF_INET6};
    for (size_t i = 0; i < sizeof address.sin6_addr && 2 * i < digits.size(); i++) {
      address.sin6_addr.s6_addr[i] = parse_unsigned(digits.substr(2 * i, 2), 16).value_or(0);
    }
    groups.push_back(host_group(IPPROTO_IPV6, interface, address));
  }
  return {};
}

void add_if_member(int fd, const HostGroup& group, SocketOptions& options) {
  group_filter filter{.gf_interface = group.request.gr_interface,
                      .gf_group = group.request.gr_group};
  socklen_t size = GROUP_FILTER_SIZE(0);
  if (sys(SYS_getsockopt, fd, group.level, MCAST_MSFILTER, &filter, &size) < 0) return;
  options.push_back({group.level, MCAST_JOIN_GROUP, raw_bytes(group.request)});
  if (filter.gf_numsrc == 0) return;
  Bytes sources = raw_bytes(filter);
  sources.resize(GROUP_FILTER_SIZE(filter.gf_numsrc));
  size = sources.size();
  sys(SYS_getsockopt, fd, group.level, MCAST_MSFILTER, sources.data(), &size);
  options.push_back({group.level, MCAST_MSFILTER, std::move(sources)});
}

}  // namespace

Status read_ip_memberships(int fd, SocketOptions& options) {
  Vector<HostGroup> groups;
  CR_TRY(list_ipv4_groups(groups));
  if (int_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6) CR_TRY(list_ipv6_groups(groups));
  for (const HostGroup& group : groups) add_if_member(fd, group, options);
  return {};
}

void read_netlink_memberships(int fd, SocketOptions& options) {
  constexpr uint32_t kWordBits = 32;
  uint32_t words[64] = {};
  socklen_t size = sizeof words;
  sys(SYS_getsockopt, fd, SOL_NETLINK, NETLINK_LIST_MEMBERSHIPS, words, &size);
  for (uint32_t bit = kWordBits; bit < std::size(words) * kWordBits; bit++) {
    if ((words[bit / kWordBits] >> bit % kWordBits & 1) == 0) continue;
    options.push_back({SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, raw_bytes(bit + 1)});
  }
}

}  // namespace cr
