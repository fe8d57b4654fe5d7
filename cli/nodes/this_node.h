// What this node is called, how it can be reached, and whether it has devices that cannot be saved.
#pragma once

#include "ckpt/state/snapshot/manifest.h"
#include "ckpt/state/sockets/endpoint.h"

namespace cr {

Node describe_this_node();

// Moves the address to the front of the node's list, since other nodes are known to reach it.
void prefer_address(Node& node, const Endpoint& address);

// The path of an RDMA adapter or of another device whose state cannot be saved, or an empty string.
String find_unsavable_device();

}  // namespace cr
