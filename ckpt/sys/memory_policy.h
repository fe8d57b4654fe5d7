// NUMA memory policies, as set_mempolicy() and mbind() take them.
#pragma once

#include <array>

#include "ckpt/sys/range.h"

namespace cr {

// A policy as the kernel reports it. Reading one needs no allocator and little stack.
struct KernelMemoryPolicy {
  int mode = 0;
  std::array<uint64_t, 16> nodes{};  // The kernel supports at most 1024 nodes.
};

struct MemoryPolicy {
  int mode = 0;  // An MPOL_ mode with its MPOL_F_ flags. 0 is MPOL_DEFAULT.
  Vector<uint32_t> nodes;

  bool operator==(const MemoryPolicy&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "mode", mode);
    v(2, "nodes", nodes);
  }
};

// These give the default policy where the kernel has no NUMA, or forbids the call.
KernelMemoryPolicy read_thread_policy();
KernelMemoryPolicy read_mapping_policy(uint64_t address);
MemoryPolicy to_memory_policy(const KernelMemoryPolicy& policy);

// These return the kernel's result. If the caller may use none of the policy's nodes, nodes that it
// may use take their place.
long set_thread_policy(const MemoryPolicy& policy);
long set_mapping_policy(Range addresses, const MemoryPolicy& policy);

}  // namespace cr
