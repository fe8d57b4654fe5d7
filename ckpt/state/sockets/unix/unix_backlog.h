// Captures the clients that wait for one of the job's Unix listeners to accept them.
//
// What a client has written can be read only by accepting its connection, and a Unix socket can
// connect only once. So if any client has written, each client is accepted in turn. A new socket
// then replaces the client's socket in the job, connects, and writes the same data again.
#pragma once

#include "ckpt/state/sockets/unix/unix.h"
#include "ckpt/state/sockets/unix/unix_peers.h"

namespace cr {

// `sockets` starts with one entry for each of `files`. Waiting clients that have closed are
// appended.
Status capture_backlog(CaptureContext& capture, std::span<const LiveFile> files, uint32_t listener,
                       const UnixLinks& links, const InodeIndex& index,
                       Vector<UnixSocket>& sockets);

}  // namespace cr
