// The layout of the vector state in an x86-64 signal frame.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cr {

// The kernel's struct _fpx_sw_bytes. rt_sigreturn silently restores only x87 and SSE unless both
// magic numbers are present and `state_size` is no larger than the kernel's own.
struct FrameSizeWords {
  static constexpr uint32_t kMagic = 0x46505853;
  static constexpr uint32_t kClosingMagic = 0x46505845;  // Stored at offset `state_size`.

  uint32_t magic;
  uint32_t extended_size;  // `state_size` plus the size of the closing magic number.
  uint64_t components;     // The XCR0 bits of the components that the frame has room for.
  uint32_t state_size;
  uint32_t padding[7];
};

// The area that FXSAVE writes.
struct LegacyArea {
  uint8_t x87_control[24];
  uint32_t mxcsr;
  uint32_t mxcsr_mask;
  uint8_t registers[432];
  FrameSizeWords sizes;
};

// Follows the legacy area. Components that are not `in_use` are in their initial state.
struct XsaveHeader {
  uint64_t in_use;
  uint64_t reserved[7];
};

static_assert(offsetof(LegacyArea, sizes) == 464 && sizeof(LegacyArea) == 512);
static_assert(sizeof(XsaveHeader) == 64);

inline constexpr uint32_t kFirstComponentOffset = sizeof(LegacyArea) + sizeof(XsaveHeader);

}  // namespace cr
