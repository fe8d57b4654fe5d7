// Chooses the SimdOps for the CPU on which the process is running now.
#include <cpuid.h>

#include "ckpt/image/format/x86_64/vector_ops.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

// __builtin_cpu_supports() would answer for the CPU on which the job first started.
bool has_avx2() {
  constexpr unsigned kSseAndAvxState = 0x6;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __cpuid(1, eax, ebx, ecx, edx);
  if ((ecx & bit_OSXSAVE) == 0 || (ecx & bit_AVX) == 0) return false;
  asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  if ((eax & kSseAndAvxState) != kSseAndAvxState) return false;
  __cpuid_count(7, 0, eax, ebx, ecx, edx);  // Every CPU with XSAVE has this leaf.
  return (ebx & bit_AVX2) != 0;
}

}  // namespace

SimdOps simd_ops_for_this_cpu() {
  return !forced("no-avx2") && has_avx2() ? avx2_ops() : sse2_ops();
}

}  // namespace cr::storage
