// The SimdOps for SSE2, which every x86-64 processor has.
#include "ckpt/image/format/x86_64/vector_ops.h"

namespace cr::storage {
namespace {

struct Sse2 {
  using Register = __m128i;

  static Register load_lanes(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
  }
  static void store_lanes(void* to, Register value) {
    _mm_storeu_si128(static_cast<__m128i*>(to), value);
  }
  static Register subtract(Register a, Register b) { return _mm_sub_epi64(a, b); }
  static Register mix_low(Register a, Register b) { return _mm_unpacklo_epi8(a, b); }
  static Register mix_high(Register a, Register b) { return _mm_unpackhi_epi8(a, b); }
};

}  // namespace

SimdOps sse2_ops() { return VectorOps<Sse2>::table(); }

}  // namespace cr::storage
