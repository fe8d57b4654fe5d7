// Finds the multicast groups that a socket has joined. The kernel lists only the groups of the
// whole host, so the socket is asked about each of those.
#pragma once

#include "ckpt/state/sockets/options.h"

namespace cr {

// Appends the options that join a UDP socket's groups and select their sources.
Status read_ip_memberships(int fd, SocketOptions& options);

// Appends the options that join a netlink socket's groups above 32, which nl_groups cannot hold.
void read_netlink_memberships(int fd, SocketOptions& options);

}  // namespace cr
