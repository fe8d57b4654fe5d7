// Saves and restores the TCP connections between the parts of a job that spans nodes. All parts
// call these functions together, since each passes barriers.
#pragma once

#include "ckpt/protocol/agent_link.h"
#include "ckpt/state/sockets/tcp/tcp.h"

namespace cr {

// Finds the sockets whose other end is in another part, gives them their states, and
// saves the bytes on their way to them. `sockets` and `files` are in the same order. Returns
// the listeners whose queues it has saved.
Result<Vector<size_t>> capture_node_connections(CaptureContext& capture,
                                                std::span<TcpSocket> sockets,
                                                std::span<const LiveFile> files);

void translate_to_job_addresses(const JobContext& context, std::span<TcpSocket> sockets);

// Gives the sockets the addresses of this run, and other ports for those that are taken here.
Vector<MovedPort> translate_to_real_addresses(const JobContext& context,
                                              std::span<TcpSocket> sockets);

// Makes each connection to another part again, with its bytes, and stores it in `fds`.
Status restore_node_connections(const ReopenedFiles& reopened, std::span<const TcpSocket> sockets,
                                Vector<MovedPort> moved, std::span<Fd> fds);

}  // namespace cr
