// The loops that touch every byte of an image, in the widest instructions that this CPU has.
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
  // Takes from each 64-bit word the one before it. Byte N of each difference goes to plane N.
  void (*split)(const uint8_t* bytes, size_t size, uint8_t* const* planes);
  void (*join)(const uint8_t* const* planes, size_t size, uint8_t* bytes);
};

// Never keep the answer in a static: the runtime's memory is resumed on other CPUs.
SimdOps kernels_for_this_cpu();

}  // namespace cr::storage
