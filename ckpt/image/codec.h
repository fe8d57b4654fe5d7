// Compresses the data of one block. Both classes work in memory that they are lent, and serve one
// thread.
#pragma once

#include "ckpt/image/effort.h"
#include "ckpt/image/format.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace cr::storage {

struct Encoded {
  Codec codec = Codec::kStored;
  ByteView bytes;
};

class Compressor {
 public:
  // `level` is zstd's, or 0 if only encode_quickly() is used.
  static size_t workspace_size(int level);
  Compressor(const SimdOps& simd, std::span<uint8_t> workspace);

  // Both return `data` itself, or something shorter in `out`, which has room for as much. The first
  // chooses from recent trials on similar blocks, and the second tries every codec.
  Encoded encode_quickly(ByteView data, Effort effort, uint8_t* out);
  Encoded encode_thoroughly(ByteView data, int level, uint8_t* out);

 private:
  struct CodecChoice {
    Codec codec = Codec::kZstd;
    bool costly = false;
    unsigned reuse_count = 0;  // Grows while trials agree.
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
  CodecChoice choices_[kPlanes + 1];  // By the number of noisy planes.
};

class Decompressor {
 public:
  static size_t workspace_size();
  Decompressor(const SimdOps& simd, std::span<uint8_t> workspace);

  // False unless the bytes give exactly as much as `data` holds.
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
