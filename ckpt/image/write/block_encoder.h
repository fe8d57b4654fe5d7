// BlockEncoder reads a block from its source, hashes it and compresses it. Each worker thread has
// its own.
#pragma once

#include "ckpt/image/format/codec.h"
#include "ckpt/image/io/workers.h"
#include "ckpt/image/write/pending_image.h"

namespace cr::storage {

// In each call, `index` is a block's index in PendingImage::blocks.
class BlockEncoder {
 public:
  static size_t workspace_size(const WriterOptions& options);
  BlockEncoder(const PendingImage& image, std::span<uint8_t> workspace);

  // Sets the block's page mask and hash without copying its data. Returns false if the data is not
  // contiguous in the caller's own memory.
  bool peek(uint32_t index, Block& block) const;
  // Copies the block's data to `buffer`, which must hold kLargeBlockSize bytes, and points `data`
  // at the copy. Sets the block's page mask and hash.
  WorkerError read(uint32_t index, Block& block, uint8_t* buffer, std::span<uint8_t>& data) const;

  // Both overwrite `data` with the bytes to be stored, and set the block's codec, stored size and
  // checksum. The caller sets its position. For `skips_slow_data`, see
  // Compressor::encode_quickly().
  void encode(Block& block, std::span<uint8_t> data, bool skips_slow_data = false);
  void encode_patch(Block& block, PatchHeader patch, std::span<uint8_t> data);

 private:
  Encoded compress(ByteView data, bool skips_slow_data = false);

  const PendingImage& image_;
  uint8_t* scratch_;
  Compressor compressor_;
};

}  // namespace cr::storage
