// Saves and restores netlink sockets, such as the idle ones that libc and interface monitors keep.
// Unread messages are not saved. This kind also refuses every socket family that has no kind.
#include <linux/netlink.h>

#include <cstring>

#include "ckpt/state/kind/each_file.h"
#include "ckpt/state/sockets/socket.h"

namespace cr {
namespace {

Text family_name(int family) {
  constexpr int kRds = 21;
  constexpr int kInfiniBand = 27;
  switch (family) {
    case AF_INET:
    case AF_INET6:
      return "an IP socket that is neither TCP nor UDP";
    case AF_PACKET:
      return "a packet socket";
    case AF_VSOCK:
      return "a vsock socket";
    case AF_ALG:
      return "a kernel crypto socket";
    case kRds:
    case kInfiniBand:
      return "an RDMA socket";
    default:
      return "a socket of an unusual family";
  }
}

struct Netlink {
  OpenFileId file = kNoOpenFile;
  int protocol = 0;
  uint32_t port = 0;    // nl_pid, or 0 if the socket is not bound.
  uint32_t groups = 0;  // nl_groups, a mask of the first 32 multicast groups.
  SocketOptions options;
  int type = SOCK_RAW;
  bool had_notices = false;  // Multicast messages were unread, and are lost.

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "protocol", protocol);
    v(3, "port", port);
    v(4, "groups", groups);
    v(5, "options", options);
    v(6, "type", type);
    v(7, "had_notices", had_notices);
  }

  static bool claims(const LiveFile& live) {
    return S_ISSOCK(live.status.st_mode) && family_of(live) != AF_UNIX;
  }

  static Result<Netlink> capture(CaptureContext& capture, const LiveFile& live) {
    const String holder = describe_holder(capture, live.holders[0]);
    if (const int family = family_of(live); family != AF_NETLINK) {
      return failure(holder, " is ", family_name(family), " (family ", family,
                     "), which cannot be saved; close it before the checkpoint");
    }
    sockaddr_nl address{};
    socklen_t size = sizeof address;
    sys(SYS_getsockname, live.fd, &address, &size);
    // Unread multicast messages describe this host and may be dropped. An unread reply may not,
    // because the job is waiting for it.
    if (address.nl_groups == 0 && poll_for(live.fd, POLLIN)) {
      return transient_failure(holder,
                               " is a netlink socket with an unread answer, which cannot be saved");
    }
    set_label(capture, live, "netlink");
    CR_ASSIGN(SocketOptions changed, OptionReader().read(live.fd, holder));
    return Netlink{.protocol = int_option(live.fd, SOL_SOCKET, SO_PROTOCOL),
                   .port = address.nl_pid,
                   .groups = address.nl_groups,
                   .options = std::move(changed),
                   .type = int_option(live.fd, SOL_SOCKET, SO_TYPE),
                   .had_notices = poll_for(live.fd, POLLIN)};
  }

  Result<Fd> restore(const RestoreContext& /*restore_context*/) const {
    CR_ASSIGN(Fd fd, new_socket(AF_NETLINK, type, protocol));
    if (had_notices) log_warning("a netlink socket loses the messages that the job had not read");
    sockaddr_nl address{.nl_family = AF_NETLINK, .nl_pid = port, .nl_groups = groups};
    if (port != 0 && sys(SYS_bind, fd.get(), &address, sizeof address) < 0) {
      address.nl_pid = 0;
      CR_TRY(
          check(sys(SYS_bind, fd.get(), &address, sizeof address), "cannot bind a netlink socket"));
    }
    apply_all_options(fd.get(), options);
    return fd;
  }
};

}  // namespace

extern const Kind kNetlinkKind = make_kind<EachFile<Netlink>>(34, "netlink");

}  // namespace cr
