// The multicast groups that a socket has joined. The kernel lists only the host's, so the socket is
// asked about each of those.
#pragma once

#include "ckpt/state/sockets/options.h"

namespace cr {

// Appends the options that join a UDP socket's groups and select their sources.
Status read_ip_memberships(int fd, SocketOptions& options);

// The same for the groups of a netlink socket that its address has no bit for.
void read_netlink_memberships(int fd, SocketOptions& options);

}  // namespace cr
