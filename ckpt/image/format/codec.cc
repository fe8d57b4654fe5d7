#include "ckpt/image/format/codec.h"

#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#include <algorithm>
#include <cstring>

namespace cr::storage {
namespace {

constexpr unsigned kMinReuseCount = 8;
constexpr unsigned kMaxReuseCount = 128;
constexpr int kQuickLevel = 1;
constexpr uint8_t kAllPlanes = 0xff;

// Returns a mask of the noisy planes: those that look random in a sample, as the low bytes of
// floating-point numbers do. Noisy planes are stored uncompressed, which spares zstd most of its
// work.
uint8_t find_noisy_planes(ByteView data) {
  constexpr size_t kSamples = 64;
  // 64 random bytes have 57 distinct values, give or take 2.
  constexpr unsigned kDistinctInNoise = 48;
  const size_t words = data.size() / sizeof(uint64_t);
  if (words < 4 * kSamples) return 0;
  // With an odd stride, the sample includes every field of an array of structures.
  const size_t stride = ((words / kSamples - 1) | 1) * sizeof(uint64_t);
  uint8_t seen[kPlanes][256] = {};
  unsigned distinct[kPlanes] = {};
  for (size_t sample = 0; sample < kSamples; sample++) {
    uint64_t pair[2];
    memcpy(pair, &data[sample * stride], sizeof pair);
    const uint64_t step = pair[1] - pair[0];
#pragma GCC unroll 8
    for (unsigned plane = 0; plane < kPlanes; plane++) {
      uint8_t& mark = seen[plane][step >> 8 * plane & 0xff];
      distinct[plane] += 1 - mark;
      mark = 1;
    }
  }
  uint8_t noisy = 0;
  for (unsigned plane = 0; plane < kPlanes; plane++) {
    if (distinct[plane] >= kDistinctInNoise) noisy |= 1U << plane;
  }
  return noisy;
}

// Points each of `planes` into one of two buffers, `noisy` or `quiet`. Returns the total size of
// the noisy planes.
template <class Byte>
size_t place_planes(uint8_t noisy_planes, size_t plane_size, Byte* noisy, Byte* quiet,
                    Byte* (&planes)[kPlanes]) {
  for (unsigned plane = 0; plane < kPlanes; plane++) {
    Byte*& area = (noisy_planes >> plane & 1) != 0 ? noisy : quiet;
    planes[plane] = area;
    area += plane_size;
  }
  return std::popcount(noisy_planes) * plane_size;
}

// The largest encoded size that is worth storing. A smaller saving would not repay the time to
// decompress the block.
size_t largest_worthwhile(size_t size) { return size - size / 16 - 1; }

// zstd's time grows with the size of its output. An array of numbers is quick all the same, since
// its quiet planes are mostly runs of one byte.
bool was_slow(Encoded encoded, ByteView data, uint8_t noisy_planes) {
  if (encoded.codec == Codec::kSplit && noisy_planes != 0) return false;
  return encoded.bytes.size() > data.size() / 8;
}

}  // namespace

size_t Compressor::workspace_size(int level) {
  const int highest_level = std::max(level, kQuickLevel);
  size_t context = 0;
  for (level = 1; level <= highest_level; level++) {
    // zstd has separate parameters for these two sizes of input.
    for (size_t size : {16 * kKiB, uint64_t{kLargeBlockSize}}) {
      context =
          std::max(context, ZSTD_estimateCCtxSize_usingCParams(ZSTD_getCParams(level, size, 0)));
    }
  }
  return 2 * size_t{kLargeBlockSize} + round_up(context, kPageSize);
}

Compressor::Compressor(const SimdOps& simd, std::span<uint8_t> workspace)
    : simd_(simd),
      planes_(workspace.data()),
      alternative_(planes_ + kLargeBlockSize),
      context_memory_(workspace.subspan(2 * size_t{kLargeBlockSize})) {}

Encoded Compressor::encode_quickly(ByteView data, bool skips_slow_data, uint8_t* out) {
  const uint8_t noisy_planes = find_noisy_planes(data);
  CodecChoice& choice = choices_[std::popcount(noisy_planes)];
  if (choice.blocks_left > 0) {
    choice.blocks_left--;
    if (choice.is_slow && skips_slow_data) return {Codec::kStored, data};
    const Encoded encoded = encode(choice.codec, data, noisy_planes, kQuickLevel, out);
    if (encoded.codec != choice.codec) choice = {};
    return encoded;
  }
  const Encoded best = best_of_all(data, noisy_planes, kQuickLevel, out);
  unsigned reuse_count = std::clamp(2 * choice.reuse_count, kMinReuseCount, kMaxReuseCount);
  // A single incompressible block must not keep the next blocks from being compressed.
  if (best.codec != choice.codec) reuse_count = best.codec == Codec::kStored ? 0 : kMinReuseCount;
  choice = {best.codec, was_slow(best, data, noisy_planes), reuse_count, reuse_count};
  return best;
}

Encoded Compressor::encode_thoroughly(ByteView data, int level, uint8_t* out) {
  return best_of_all(data, find_noisy_planes(data), level, out);
}

Encoded Compressor::best_of_all(ByteView data, uint8_t noisy_planes, int level, uint8_t* out) {
  const Encoded plain = encode(Codec::kZstd, data, noisy_planes, level, out);
  const Encoded split = encode(Codec::kSplit, data, noisy_planes, level, alternative_);
  if (split.bytes.size() >= plain.bytes.size()) return plain;
  memcpy(out, split.bytes.data(), split.bytes.size());
  return {split.codec, {out, split.bytes.size()}};
}

Encoded Compressor::encode(Codec codec, ByteView data, uint8_t noisy_planes, int level,
                           uint8_t* out) {
  size_t size = 0;
  if (codec == Codec::kZstd) size = compress(data, level, {out, largest_worthwhile(data.size())});
  if (codec == Codec::kSplit) size = compress_planes(data, noisy_planes, level, out);
  return size == 0 ? Encoded{Codec::kStored, data} : Encoded{codec, {out, size}};
}

// Returns 0 if the frame does not fit.
size_t Compressor::compress(ByteView data, int level, std::span<uint8_t> out) {
  if (context_ == nullptr) {
    context_ = ZSTD_initStaticCCtx(context_memory_.data(), context_memory_.size());
    if (context_ == nullptr) return 0;
  }
  const size_t size =
      ZSTD_compressCCtx(context_, out.data(), out.size(), data.data(), data.size(), level);
  return ZSTD_isError(size) != 0 ? 0 : size;
}

size_t Compressor::compress_planes(ByteView data, uint8_t noisy_planes, int level, uint8_t* out) {
  if (noisy_planes == kAllPlanes || data.size() % kPlaneGroupSize != 0) return 0;
  out[0] = noisy_planes;
  uint8_t* planes[kPlanes];
  const size_t noise = place_planes(noisy_planes, data.size() / kPlanes, out + 1, planes_, planes);
  simd_.split(data.data(), data.size(), planes);
  const size_t frame = compress({planes_, data.size() - noise}, level,
                                std::span(out, largest_worthwhile(data.size())).subspan(1 + noise));
  return frame == 0 ? 0 : 1 + noise + frame;
}

size_t Decompressor::workspace_size() {
  return kLargeBlockSize + round_up(ZSTD_estimateDCtxSize(), kPageSize);
}

Decompressor::Decompressor(const SimdOps& simd, std::span<uint8_t> workspace)
    : simd_(simd), planes_(workspace.data()), context_memory_(workspace.subspan(kLargeBlockSize)) {}

bool Decompressor::decode(Encoded encoded, std::span<uint8_t> data) {
  if (encoded.codec == Codec::kZstd) return decompress(encoded.bytes, data);
  if (encoded.codec == Codec::kSplit) return decompress_planes(encoded.bytes, data);
  if (encoded.codec != Codec::kStored || encoded.bytes.size() != data.size()) return false;
  memcpy(data.data(), encoded.bytes.data(), data.size());
  return true;
}

bool Decompressor::decompress(ByteView frame, std::span<uint8_t> data) {
  if (context_ == nullptr) {
    context_ = ZSTD_initStaticDCtx(context_memory_.data(), context_memory_.size());
    if (context_ == nullptr) return false;
  }
  return ZSTD_decompressDCtx(context_, data.data(), data.size(), frame.data(), frame.size()) ==
         data.size();
}

bool Decompressor::decompress_planes(ByteView stored, std::span<uint8_t> data) {
  const size_t plane_size = data.size() / kPlanes;
  if (stored.empty() || stored.size() <= std::popcount(stored[0]) * plane_size) return false;
  const uint8_t* planes[kPlanes];
  const size_t noise =
      place_planes<const uint8_t>(stored[0], plane_size, stored.data() + 1, planes_, planes);
  if (!decompress(stored.subspan(1 + noise), {planes_, data.size() - noise})) return false;
  simd_.join(planes, data.size(), data.data());
  return true;
}

}  // namespace cr::storage
