// Saves the clients that wait at a listener on another node, as an Open MPI rank does whose peer is
// computing. What a client has written can be read only by accepting it. So the listener's part
// does that and returns the bytes, and the client connects and writes again.
#pragma once

#include "ckpt/protocol/agent_link.h"
#include "ckpt/state/sockets/tcp/tcp.h"

namespace cr {

// Fills in all of `list` but its connections. Returns the listener of each end in `list.queued`.
Vector<size_t> list_unheld_ends(std::span<const TcpSocket> sockets, std::span<const LiveFile> files,
                                ConnectionList& list);

// Accepts and resets the ends in `list.queued`. `listeners` has a descriptor for each.
Result<WrittenBytesList> take_written_bytes(const ConnectionList& list,
                                            std::span<const ConnectionMatch> matches,
                                            std::span<const int> listeners);

}  // namespace cr
