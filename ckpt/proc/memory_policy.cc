#include "ckpt/proc/memory_policy.h"

#include <linux/mempolicy.h>

#include "ckpt/sys/forced.h"
#include "ckpt/sys/syscall.h"

namespace cr {
namespace {

using NodeMask = decltype(KernelMemoryPolicy::nodes);

constexpr uint32_t kMaxNodes = sizeof(NodeMask) * 8;
// The kernel reads one bit less than the `maxnode` argument says.
constexpr uint32_t kMaskArgument = kMaxNodes + 1;

KernelMemoryPolicy read_policy(uint64_t address, int flags) {
  KernelMemoryPolicy policy;
  sys(SYS_get_mempolicy, &policy.mode, policy.nodes.data(), kMaskArgument, address, flags);
  return policy;
}

NodeMask mask_of(std::span<const uint32_t> nodes) {
  NodeMask mask{};
  for (uint32_t node : nodes) {
    if (node < kMaxNodes) mask[node / 64] |= uint64_t{1} << node % 64;
  }
  return mask;
}

template <class Apply>
long apply_to_usable_nodes(const MemoryPolicy& policy, Apply apply) {
  const long result =
      forced("other-numa-nodes") && !policy.nodes.empty() ? -EINVAL : apply(mask_of(policy.nodes));
  if (result != -EINVAL) return result;
  // The caller may use none of the policy's nodes, so wrap them around the allowed nodes.
  const CompactVector<uint32_t> allowed =
      to_memory_policy(read_policy(0, MPOL_F_MEMS_ALLOWED)).nodes;
  if (allowed.empty()) return result;
  Vector<uint32_t> substitutes;
  for (uint32_t node : policy.nodes) substitutes.push_back(allowed.data()[node % allowed.size()]);
  return apply(mask_of(substitutes));
}

}  // namespace

KernelMemoryPolicy read_thread_policy() { return read_policy(0, 0); }

KernelMemoryPolicy read_mapping_policy(uint64_t address) {
  return read_policy(address, MPOL_F_ADDR);
}

MemoryPolicy to_memory_policy(const KernelMemoryPolicy& policy) {
  MemoryPolicy listed{.mode = policy.mode};
  for (uint32_t word = 0; word < policy.nodes.size(); word++) {
    for (uint64_t rest = policy.nodes[word]; rest != 0; rest &= rest - 1) {
      listed.nodes.push_back(word * 64 + __builtin_ctzll(rest));
    }
  }
  return listed;
}

long set_thread_policy(const MemoryPolicy& policy) {
  return apply_to_usable_nodes(policy, [&](const NodeMask& nodes) {
    return sys(SYS_set_mempolicy, policy.mode, nodes.data(), kMaskArgument);
  });
}

long set_mapping_policy(Range addresses, const MemoryPolicy& policy) {
  return apply_to_usable_nodes(policy, [&](const NodeMask& nodes) {
    return sys(SYS_mbind, addresses.start, addresses.size(), policy.mode, nodes.data(),
               kMaskArgument, 0);
  });
}

}  // namespace cr
