#include "cli/nodes/address_map.h"

#include <algorithm>

namespace cr {
namespace {

// How well an address of the new node stands in for one of the first: 0 if not at all. An interface
// of the same name counts most, and then the length of the common prefix.
size_t likeness(const NodeAddress& first, const NodeAddress& candidate) {
  const Endpoint a = Endpoint::of(first.address);
  const Endpoint b = Endpoint::of(candidate.address);
  if (a.is_v4() != b.is_v4()) return 0;
  const size_t prefix = std::ranges::mismatch(a.ip, b.ip).in1 - a.ip.begin();
  return 1 + prefix + (first.interface == candidate.interface ? a.ip.size() + 1 : 0);
}

bool means_own_node(const Endpoint& endpoint) {
  const Endpoint loopback = endpoint.on_loopback();
  return endpoint.is_wildcard() || endpoint.ip == loopback.ip ||
         (endpoint.is_v4() &&
          std::equal(loopback.ip.begin(), loopback.ip.end() - 3, endpoint.ip.begin()));
}

}  // namespace

// An address that many nodes have, such as that of a container bridge, means the part's own node.
AddressMap::AddressMap(std::span<const Node> first_nodes, std::span<const Node> nodes,
                       size_t own_part)
    : own_part_(own_part) {
  add_part(own_part, first_nodes[own_part], nodes[own_part]);
  for (size_t part = 0; part < nodes.size(); part++) add_part(part, first_nodes[part], nodes[part]);
}

void AddressMap::add_part(size_t part, const Node& first, const Node& now) {
  for (const NodeAddress& address : first.addresses) {
    const auto best = std::ranges::max_element(
        now.addresses, {}, [&](const NodeAddress& other) { return likeness(address, other); });
    if (best == now.addresses.end() || likeness(address, *best) == 0) continue;
    const Ip job = Endpoint::of(address.address).ip;
    const Ip real = Endpoint::of(best->address).ip;
    real_.try_emplace(job, Counterpart{part, real});
    job_.try_emplace(real, Counterpart{part, job});
  }
}

void AddressMap::set_moved_ports(const AllBoundPorts& ports) {
  for (size_t part = 0; part < ports.parts.size(); part++) {
    for (const MovedPort& move : ports.parts[part].moved) {
      swapped_ports_[{part, move.job_port}] = move.real_port;
      swapped_ports_[{part, move.real_port}] = move.job_port;
    }
  }
}

Endpoint AddressMap::translate(const Table& table, Endpoint endpoint, bool has_tcp_port) const {
  size_t part = own_part_;
  if (const auto found = table.find(endpoint.ip); found != table.end()) {
    part = found->second.part;
    endpoint.ip = found->second.ip;
  } else if (!means_own_node(endpoint)) {
    return endpoint;
  }
  const auto swapped = swapped_ports_.find({part, endpoint.port});
  return has_tcp_port && swapped != swapped_ports_.end() ? endpoint.with_port(swapped->second)
                                                         : endpoint;
}

}  // namespace cr
