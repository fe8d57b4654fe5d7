// The host's TCP sockets, which shows those that no descriptor leads to.
#pragma once

#include "ckpt/state/sockets/endpoint.h"

namespace cr {

struct TcpEntry {
  Endpoint local;
  Endpoint peer;
  int state = 0;
  uint64_t unread = 0;
  bool held = false;  // False if it is not yet accepted, or closed.
};

class TcpTable {
 public:
  // The table is read at the first question: on a busy host that takes a while.
  std::span<const TcpEntry> on_port(uint16_t port);
  const TcpEntry* find(const Endpoint& local, const Endpoint& peer);

 private:
  std::optional<Vector<TcpEntry>> entries_;
};

// Refuses a port that a running program holds.
Status check_port(int family, const Endpoint& local, bool v6_only, TcpTable& table);

// An evicted job leaves its connections in TIME_WAIT, which keeps their ports from being bound.
// Ends those of them that lie within this host.
void clear_time_wait(const Endpoint& local, TcpTable& table);

}  // namespace cr
