// SimdOps holds the loops that touch every byte of an image: hashing, and splitting data into byte
// planes. They use the widest vector instructions that this CPU has.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cr::storage {

// XXH3-128.
struct Hash {
  uint64_t low;
  uint64_t high;

  bool operator==(const Hash&) const = default;
};

inline constexpr unsigned kPlanes = 8;
// Only multiples of this many bytes are split into planes.
inline constexpr size_t kPlaneGroupSize = 256;

struct SimdOps {
  Hash (*hash)(const uint8_t* bytes, size_t size);
  // split() subtracts from each 64-bit word the word before it, and stores byte N of each
  // difference in plane N. join() is the reverse.
  void (*split)(const uint8_t* bytes, size_t size, uint8_t* const* planes);
  void (*join)(const uint8_t* const* planes, size_t size, uint8_t* bytes);
};

// Never keep the result in a static variable, because the runtime's memory may be resumed on
// another CPU.
SimdOps simd_ops_for_this_cpu();

}  // namespace cr::storage
