// Puts the bytes that were in flight between two nodes back into their connections. The receiver
// has the bytes, whether it has just drained them or has read them from its image. It returns them
// through the connection, which is empty in both directions, and the sender sends them again.
#pragma once

#include "ckpt/protocol/agent_link.h"

namespace cr {

struct EmptiedConnection {
  int fd = -1;
  Bytes incoming;
  uint64_t peer_send_room = 0;  // As in ConnectionMatch.
};

// All parts call this together, even those with no connection. It ends with Barrier::kRefilled.
Status refill_between_nodes(const AgentLink& agent, std::span<const EmptiedConnection> connections);

}  // namespace cr
