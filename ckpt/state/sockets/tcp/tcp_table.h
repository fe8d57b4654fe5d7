// Reads the host's TCP sockets from /proc/net/tcp, including those that no descriptor refers to.
#pragma once

#include "ckpt/state/sockets/endpoint.h"

namespace cr {

struct TcpEntry {
  Endpoint local;
  Endpoint peer;
  int state = 0;        // The kernel's state, such as TCP_ESTABLISHED; not a TcpState.
  uint64_t unread = 0;  // The bytes in the receive queue.
  bool held = false;    // A process has it open. False if it is closed or not yet accepted.
};

class TcpTable {
 public:
  // The table is read on first use, because that is slow on a busy host.
  std::span<const TcpEntry> all();
  std::span<const TcpEntry> on_port(uint16_t port);
  const TcpEntry* find(const Endpoint& local, const Endpoint& peer);

 private:
  std::optional<Vector<TcpEntry>> entries_;
};

// Refuses the restart if a running program holds the port.
Status check_port(int family, const Endpoint& local, bool v6_only, TcpTable& table);

// Ends the TIME_WAIT state of connections on this port whose two ends are on this host. An evicted
// job leaves such connections behind, and they prevent binding the port.
void clear_time_wait(const Endpoint& local, TcpTable& table);

}  // namespace cr
