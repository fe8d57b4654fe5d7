// The cpuid and xgetbv instructions. In a virtual machine, every cpuid exits to the hypervisor.
#pragma once

#include <cstdint>

namespace cr {

struct CpuidLeaf {
  uint32_t eax = 0;
  uint32_t ebx = 0;
  uint32_t ecx = 0;
  uint32_t edx = 0;
};

inline CpuidLeaf cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  CpuidLeaf out;
  asm volatile("cpuid"
               : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx)
               : "a"(leaf), "c"(subleaf));
  return out;
}

inline constexpr uint32_t kXsaveLeaf = 0xd;

// Bits of XCR0, and of the masks in an XSAVE area.
inline constexpr uint64_t kLegacyState = 0x3;  // x87 and SSE.
inline constexpr uint64_t kAvxState = 1 << 2;
inline constexpr uint64_t kAvx512State = 0x7 << 5;
inline constexpr uint64_t kProtectionKeyState = 1 << 9;
inline constexpr uint64_t kTileConfigState = 1 << 17;
inline constexpr uint64_t kTileDataState = 1 << 18;
inline constexpr uint64_t kApxState = 1 << 19;

// Returns XCR0: the register sets that the kernel saves and so lets programs use. `basic` is the
// result of cpuid(1).
inline uint64_t enabled_state(const CpuidLeaf& basic) {
  constexpr uint32_t kOsxsave = 1 << 27;
  if ((basic.ecx & kOsxsave) == 0) return 0;
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return uint64_t{high} << 32 | low;
}

}  // namespace cr
