// The SimdOps for AVX2. This file is compiled with -mavx2.
#include "ckpt/image/format/x86_64/vector_ops.h"

namespace cr::storage {
namespace {

// Each register has two lanes of 16 bytes. The upper lane works on the 16 words that follow the
// lower lane's words.
struct Avx2 {
  using Register = __m256i;

  static Register load_lanes(const void* from) {
    const auto* low = static_cast<const __m128i*>(from);
    return _mm256_loadu2_m128i(low + kPlanes, low);
  }
  static void store_lanes(void* to, Register value) {
    auto* low = static_cast<__m128i*>(to);
    _mm256_storeu2_m128i(low + kPlanes, low, value);
  }
  static Register subtract(Register a, Register b) { return _mm256_sub_epi64(a, b); }
  static Register mix_low(Register a, Register b) { return _mm256_unpacklo_epi8(a, b); }
  static Register mix_high(Register a, Register b) { return _mm256_unpackhi_epi8(a, b); }
};

}  // namespace

SimdOps avx2_ops() { return VectorOps<Avx2>::table(); }

}  // namespace cr::storage
