// The clients that wait for one of the job's Unix listeners to accept them.
//
// Only accepting a connection reaches what its client has written, and a Unix socket can connect
// only once. So if any client has written, each is accepted in its turn, and a new socket takes its
// place in the job, connects, and writes the same again.
#pragma once

#include "ckpt/state/sockets/unix.h"
#include "ckpt/state/sockets/unix_peers.h"

namespace cr {

// `sockets` starts with one entry for each of `files`. A client that has closed is added to it.
Status capture_backlog(Capture& capture, std::span<const LiveFile> files, uint32_t listener,
                       const UnixLinks& links, const InodeIndex& index,
                       Vector<UnixSocket>& sockets);

}  // namespace cr
