#include "cli/nodes/this_node.h"

#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstdlib>

#include "ckpt/sys/forced.h"
#include "cli/host/host_name.h"

namespace cr {

Node describe_this_node() {
  const char* slurms_name = std::getenv("SLURMD_NODENAME");
  Node node{.name = slurms_name != nullptr ? slurms_name : host_name(), .host_name = host_name()};
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return node;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) ||
        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
      continue;
    const auto* first = reinterpret_cast<const uint8_t*>(entry->ifa_addr);
    Bytes address(first, first + (family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6)));
    if (Endpoint::of(address).scope == 0)
      node.addresses.push_back({entry->ifa_name, std::move(address)});
  }
  freeifaddrs(list);
  return node;
}

void prefer_address(Node& node, const Endpoint& address) {
  std::stable_partition(node.addresses.begin(), node.addresses.end(), [&](const NodeAddress& own) {
    return Endpoint::of(own.address).ip == address.ip;
  });
}

String find_unsavable_device() {
  if (forced("rdma-present")) return "an RDMA device";
  for (const char* pattern :
       {"/dev/infiniband/uverbs*", "/dev/hfi1*", "/dev/cxi*", "/dev/xpmem", "/dev/knem"}) {
    glob_t found{};
    String path = glob(pattern, 0, nullptr, &found) == 0 ? found.gl_pathv[0] : "";
    globfree(&found);
    if (!path.empty()) return path;
  }
  return {};
}

}  // namespace cr
