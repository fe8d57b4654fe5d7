#include "ckpt/state/sockets/options.h"

#include <linux/filter.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/sockets/multicast.h"
#include "ckpt/state/sockets/option_table.h"
#include "ckpt/state/sockets/socket.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

bool is(const SocketOption& option, int level, int name) {
  return option.level == level && option.name == name;
}

bool is_buffer_size(const SocketOption& option) {
  return is(option, SOL_SOCKET, SO_SNDBUF) || is(option, SOL_SOCKET, SO_RCVBUF);
}

// Returns an empty value if the socket has no such option.
OptionValue read_option(int fd, int level, int name) {
  OptionValue value;
  value.size = value.bytes.size();
  if (sys(SYS_getsockopt, fd, level, name, value.bytes.data(), &value.size) < 0) return {};
  value.size = std::min<uint32_t>(value.size, value.bytes.size());
  return value;
}

bool has_level(int family, int type, int level) {
  if (level == SOL_SOCKET) return true;
  if (family == AF_UNIX || family == AF_NETLINK)
    return family == AF_NETLINK && level == SOL_NETLINK;
  return level == IPPROTO_IP || (level == IPPROTO_IPV6 && family == AF_INET6) ||
         level == (type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP);
}

// Returns one value for each entry of kKnownOptions.
Vector<OptionValue> read_all(int fd, int family, int type) {
  Vector<OptionValue> values(std::size(kKnownOptions));
  for (size_t i = 0; i < values.size(); i++) {
    const KnownOption& known = kKnownOptions[i];
    if (has_level(family, type, known.level)) values[i] = read_option(fd, known.level, known.name);
  }
  return values;
}

// Whether the job has set SO_SNDBUF or SO_RCVBUF itself. Before Linux 5.14 this is known only for a
// socket without a connection.
bool is_buffer_fixed(int fd, int option) {
  const int locks = buffer_locks(fd);
  if (locks < 0) return peer_address(fd).empty();
  return (locks & (option == SO_SNDBUF ? kSendLock : kReceiveLock)) != 0;
}

// Whether the kernel chose the option's value. Setting such a value would turn off its auto-tuning.
bool is_chosen_by_tcp(int fd, const SocketOption& option) {
  if (is_buffer_size(option)) return !is_buffer_fixed(fd, option.name);
  const bool belongs_to_handshake =
      is(option, IPPROTO_TCP, TCP_MAXSEG) || is(option, IPPROTO_TCP, TCP_WINDOW_CLAMP) ||
      is(option, IPPROTO_TCP, TCP_FASTOPEN) || is(option, IPPROTO_TCP, TCP_FASTOPEN_CONNECT) ||
      is(option, IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE) ||
      is(option, IPPROTO_IPV6, IPV6_MULTICAST_HOPS) ||
      is(option, IPPROTO_IPV6, IPV6_MULTICAST_IF) || is(option, IPPROTO_IP, IP_MULTICAST_TTL);
  return belongs_to_handshake && (poll_for(fd, POLLRDHUP) || !peer_address(fd).empty());
}

// SO_GET_FILTER counts instructions, not bytes.
Status read_filter(int fd, Text holder, SocketOptions& options) {
  socklen_t count = 0;
  if (sys(SYS_getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, nullptr, &count) == -EACCES) {
    return failure(holder, " has an eBPF filter, which cannot be saved; detach it first");
  }
  if (count == 0) return {};
  Bytes code(count * sizeof(sock_filter));
  CR_TRY(check(sys(SYS_getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, code.data(), &count),
               "cannot read the filter of ", holder));
  options.push_back({SOL_SOCKET, SO_ATTACH_FILTER, std::move(code)});
  return {};
}

std::optional<OptionStage> stage_of(const SocketOption& option) {
  const bool is_ip = option.level == IPPROTO_IP || option.level == IPPROTO_IPV6;
  if ((is_ip && (option.name == MCAST_JOIN_GROUP || option.name == MCAST_MSFILTER)) ||
      is(option, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP) || is(option, SOL_SOCKET, SO_ATTACH_FILTER)) {
    return OptionStage::kAfterData;
  }
  for (const KnownOption& known : kKnownOptions) {
    if (is(option, known.level, known.name)) return known.stage;
  }
  return std::nullopt;
}

long set_option(int fd, const SocketOption& option) {
  if (int size = 0; is_buffer_size(option) && option.value.size() == sizeof size) {
    std::memcpy(&size, option.value.data(), sizeof size);
    return set_int_option(fd, SOL_SOCKET, option.name, size / 2);  // The kernel doubles the size.
  }
  if (is(option, SOL_SOCKET, SO_ATTACH_FILTER)) {
    const sock_fprog program{
        static_cast<unsigned short>(option.value.size() / sizeof(sock_filter)),
        reinterpret_cast<sock_filter*>(const_cast<uint8_t*>(option.value.data()))};
    return sys(SYS_setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
  }
  const long result =
      sys(SYS_setsockopt, fd, option.level, option.name, option.value.data(), option.value.size());
  // Some options cannot be set on a bound socket, even to the value that they already have.
  return result < 0 && read_option(fd, option.level, option.name).copy() == option.value ? 0
                                                                                         : result;
}

}  // namespace

Result<SocketOptions> OptionReader::read(int fd, Text holder) {
  const int family = int_option(fd, SOL_SOCKET, SO_DOMAIN);
  const int type = int_option(fd, SOL_SOCKET, SO_TYPE);
  auto defaults = std::ranges::find_if(defaults_, [&](const Defaults& known) {
    return known.family == family && known.type == type;
  });
  if (defaults == defaults_.end()) {
    CR_ASSIGN(const Fd fresh, new_socket(family, type));
    defaults = defaults_.insert(defaults, {family, type, read_all(fresh.get(), family, type)});
  }
  const bool is_ip = family == AF_INET || family == AF_INET6;
  const bool is_tcp = is_ip && type == SOCK_STREAM;
  if (is_tcp && read_option(fd, IPPROTO_TCP, TCP_ULP).size != 0) {
    return failure(holder, " uses a protocol in the kernel above TCP, such as kernel TLS, which ",
                   "cannot be saved; close it before the checkpoint");
  }
  SocketOptions changed;
  CR_TRY(read_filter(fd, holder, changed));  // The filter must be restored before SO_LOCK_FILTER.
  const Vector<OptionValue> values = read_all(fd, family, type);
  for (size_t i = 0; i < values.size(); i++) {
    if (values[i] == defaults->values[i]) continue;
    SocketOption option{kKnownOptions[i].level, kKnownOptions[i].name, values[i].copy()};
    if (!is_tcp || !is_chosen_by_tcp(fd, option)) changed.push_back(std::move(option));
  }
  if (is_ip && !is_tcp) CR_TRY(read_ip_memberships(fd, changed));
  if (family == AF_NETLINK) read_netlink_memberships(fd, changed);
  return changed;
}

bool has_option(const SocketOptions& options, int level, int name) {
  return std::ranges::any_of(options,
                             [&](const SocketOption& option) { return is(option, level, name); });
}

void apply_options(int fd, const SocketOptions& options, OptionStage stage) {
  for (const SocketOption& option : options) {
    if (stage_of(option) != stage) continue;
    const long result = set_option(fd, option);
    if (result >= 0) continue;
    const bool joins = option.level != SOL_SOCKET && option.name == MCAST_JOIN_GROUP;
    const String what = joins ? String("its multicast group")
                              : cat("its option ", option.name, " of level ", option.level);
    log_warning(system_failure(result, "a socket comes back without ", what).message);
  }
}

void apply_all_options(int fd, const SocketOptions& options) {
  for (const OptionStage stage : {kEarly, OptionStage::kBeforeData, kLate}) {
    apply_options(fd, options, stage);
  }
}

void clear_port_sharing(int fd, const SocketOptions& options) {
  for (const int name : {SO_REUSEADDR, SO_REUSEPORT}) {
    if (!has_option(options, SOL_SOCKET, name)) set_int_option(fd, SOL_SOCKET, name, 0);
  }
}

}  // namespace cr
