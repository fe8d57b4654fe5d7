// Translates between the addresses and ports that a job had in its first run and those that it has
// now, as one part sees them. Any other address stays as it is.
#pragma once

#include <map>

#include "ckpt/protocol/barriers.h"
#include "ckpt/state/snapshot/manifest.h"
#include "ckpt/state/sockets/endpoint.h"

namespace cr {

class AddressMap {
 public:
  // Both lists have a node for each part.
  AddressMap(std::span<const Node> first_nodes, std::span<const Node> nodes, size_t own_part);

  void set_moved_ports(const AllBoundPorts& ports);

  Endpoint to_real(const Endpoint& endpoint, bool has_tcp_port) const {
    return translate(real_, endpoint, has_tcp_port);
  }
  Endpoint to_job(const Endpoint& endpoint, bool has_tcp_port) const {
    return translate(job_, endpoint, has_tcp_port);
  }

 private:
  using Ip = decltype(Endpoint::ip);
  struct Counterpart {
    size_t part;
    Ip ip;
  };
  using Table = std::map<Ip, Counterpart>;

  void add_part(size_t part, const Node& first, const Node& now);
  Endpoint translate(const Table& table, Endpoint endpoint, bool has_tcp_port) const;

  size_t own_part_;
  Table real_;  // By job address.
  Table job_;   // By real address.
  std::map<std::pair<size_t, uint16_t>, uint16_t> swapped_ports_;
};

}  // namespace cr
