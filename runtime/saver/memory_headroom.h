// Measures the free memory, to decide whether a background save can afford copy-on-write.
#pragma once

#include <cstdint>

namespace cr {

// How much more memory the job could take before its cgroup, or the host, runs out. Page cache
// counts as free.
uint64_t memory_headroom();

}  // namespace cr
