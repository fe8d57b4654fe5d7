// Implements SimdOps once, for vectors of any number of 16-byte lanes. Each file that includes this
// header is compiled for a different instruction set, so no definition here may have external
// linkage.
#pragma once

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048  // The processor's own prefetching stops at the end of a page.
#include <immintrin.h>
#include <xxhash.h>

#include <cstring>

#include "ckpt/image/format/simd_ops.h"

namespace cr::storage {

SimdOps sse2_ops();
SimdOps avx2_ops();

// `Isa` wraps the vector instructions of one instruction set. It must be in an unnamed namespace,
// which gives this class internal linkage. Each lane of its vectors transposes 16 words.
template <class Isa>
class VectorOps {
 public:
  static SimdOps table() { return {hash, split, join}; }

 private:
  using Register = typename Isa::Register;
  static constexpr size_t kWord = sizeof(uint64_t);
  static constexpr size_t kLane = 16;
  static constexpr size_t kGroup = kPlanes * sizeof(Register);
  static_assert(kPlaneGroupSize % kGroup == 0);

  static Hash hash(const uint8_t* bytes, size_t size) {
    const XXH128_hash_t value = XXH3_128bits(bytes, size);
    return {value.low64, value.high64};
  }

  // Transposes the bytes of `rows`. Each round rotates the seven bits of a byte's index left by
  // one. Four rounds turn the index (word, byte) into (byte, word), and three more turn it back.
  template <int Rounds>
  [[gnu::always_inline]] static void interleave(Register (&rows)[kPlanes]) {
    Register mixed[kPlanes];
#pragma GCC unroll 4
    for (size_t i = 0; i < kPlanes / 2; i++) {
      mixed[2 * i] = Isa::mix_low(rows[i], rows[i + kPlanes / 2]);
      mixed[2 * i + 1] = Isa::mix_high(rows[i], rows[i + kPlanes / 2]);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kPlanes; i++) rows[i] = mixed[i];
    if constexpr (Rounds > 1) interleave<Rounds - 1>(rows);
  }

  static void split(const uint8_t* bytes, size_t size, uint8_t* const* planes) {
    uint8_t first[kWord + kGroup] = {};  // The first word has a zero subtracted from it.
    memcpy(first + kWord, bytes, kGroup);
    for (size_t at = 0; at < size; at += kGroup) {
      const uint8_t* group = at == 0 ? first + kWord : bytes + at;
      Register rows[kPlanes];
#pragma GCC unroll 8
      for (size_t i = 0; i < kPlanes; i++) {
        const uint8_t* words = group + i * kLane;
        rows[i] = Isa::subtract(Isa::load_lanes(words), Isa::load_lanes(words - kWord));
      }
      interleave<4>(rows);
#pragma GCC unroll 8
      for (size_t i = 0; i < kPlanes; i++) memcpy(planes[i] + at / kPlanes, &rows[i], sizeof *rows);
    }
  }

  static void join(const uint8_t* const* planes, size_t size, uint8_t* bytes) {
    uint64_t word = 0;
    for (size_t at = 0; at < size; at += kGroup) {
      Register rows[kPlanes];
#pragma GCC unroll 8
      for (size_t i = 0; i < kPlanes; i++) memcpy(&rows[i], planes[i] + at / kPlanes, sizeof *rows);
      interleave<3>(rows);
      uint64_t steps[kGroup / kWord];
#pragma GCC unroll 8
      for (size_t i = 0; i < kPlanes; i++) Isa::store_lanes(steps + i * kLane / kWord, rows[i]);
#pragma GCC unroll 32
      for (size_t i = 0; i < kGroup / kWord; i++) {
        word += steps[i];
        memcpy(bytes + at + i * kWord, &word, kWord);
      }
    }
  }
};

}  // namespace cr::storage
