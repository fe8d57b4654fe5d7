// Compresses and decompresses the data of one block. Both classes work in a workspace that the
// caller provides, and each object serves one thread. docs/image-format.md describes the codecs,
// and simd_ops.h the byte planes of Codec::kSplit. A plane is "noisy" if it looks random, and is
// then stored uncompressed.
#pragma once

#include "ckpt/image/format/format.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace cr::storage {

struct Encoded {
  Codec codec = Codec::kStored;
  ByteView bytes;
};

class Compressor {
 public:
  // `level` is the highest zstd level that will be used, or 0 if only encode_quickly() will be
  // called.
  static size_t workspace_size(int level);
  Compressor(const SimdOps& simd, std::span<uint8_t> workspace);

  // Both return either `data` itself or a shorter encoding in `out`, which must be as large as
  // `data`. encode_quickly() reuses the codec that was best for recent similar blocks, and
  // encode_thoroughly() tries every codec. With `skips_slow_data`, a block is left as it is if
  // similar blocks took long to compress.
  Encoded encode_quickly(ByteView data, bool skips_slow_data, uint8_t* out);
  Encoded encode_thoroughly(ByteView data, int level, uint8_t* out);

 private:
  // The outcome of trying every codec on a block, which is reused for the next few similar blocks.
  struct CodecChoice {
    Codec codec = Codec::kZstd;
    bool is_slow = false;
    unsigned reuse_count = 0;  // Doubles each time that a trial chooses the same codec again.
    unsigned blocks_left = 0;
  };

  Encoded encode(Codec codec, ByteView data, uint8_t noisy_planes, int level, uint8_t* out);
  Encoded best_of_all(ByteView data, uint8_t noisy_planes, int level, uint8_t* out);
  size_t compress(ByteView data, int level, std::span<uint8_t> out);
  size_t compress_planes(ByteView data, uint8_t noisy_planes, int level, uint8_t* out);

  SimdOps simd_;
  uint8_t* planes_;
  uint8_t* alternative_;
  std::span<uint8_t> context_memory_;
  ZSTD_CCtx_s* context_ = nullptr;
  CodecChoice choices_[kPlanes + 1];  // Indexed by the block's number of noisy planes.
};

class Decompressor {
 public:
  static size_t workspace_size();
  Decompressor(const SimdOps& simd, std::span<uint8_t> workspace);

  // Decodes into `data`. Returns false unless the result has exactly the size of `data`.
  bool decode(Encoded encoded, std::span<uint8_t> data);

 private:
  bool decompress(ByteView frame, std::span<uint8_t> data);
  bool decompress_planes(ByteView stored, std::span<uint8_t> data);

  SimdOps simd_;
  uint8_t* planes_;
  std::span<uint8_t> context_memory_;
  ZSTD_DCtx_s* context_ = nullptr;
};

}  // namespace cr::storage
