#pragma once

#include <cstdint>

namespace cr {

// How much more memory the job could take before its cgroup, or the host, runs out. Page cache
// counts as free.
uint64_t memory_headroom();

}  // namespace cr
