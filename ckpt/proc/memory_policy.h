// Reads and sets the NUMA memory policies of threads and mappings.
#pragma once

#include <array>

#include "ckpt/base/compact_vector.h"
#include "ckpt/base/range.h"

namespace cr {

// A policy in the form that get_mempolicy() returns. Reading it needs no allocator and little
// stack.
struct KernelMemoryPolicy {
  int mode = 0;
  std::array<uint64_t, 16> nodes{};  // The kernel supports at most 1024 nodes.
};

// A policy in the form that an image stores.
struct MemoryPolicy {
  int mode = 0;  // An MPOL_ mode with its MPOL_F_ flags. 0 is MPOL_DEFAULT.
  CompactVector<uint32_t> nodes;

  bool operator==(const MemoryPolicy&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "mode", mode);
    v(2, "nodes", nodes);
  }
};

// Both return the default policy if the kernel has no NUMA support or forbids the call.
KernelMemoryPolicy read_thread_policy();
KernelMemoryPolicy read_mapping_policy(uint64_t address);
MemoryPolicy to_memory_policy(const KernelMemoryPolicy& policy);

// Both return 0 or a negated errno. If the caller may use none of the policy's nodes, they
// substitute nodes that the caller may use.
long set_thread_policy(const MemoryPolicy& policy);
long set_mapping_policy(Range addresses, const MemoryPolicy& policy);

}  // namespace cr
