// One thread's way from a source to stored bytes.
#pragma once

#include "ckpt/image/codec.h"
#include "ckpt/image/draft.h"
#include "ckpt/image/workers.h"

namespace cr::storage {

// A `room` has space for the largest block.
class BlockEncoder {
 public:
  static size_t workspace_size(const WriterOptions& options);
  BlockEncoder(const PendingImage& image, std::span<uint8_t> workspace);

  // Sets the block's pages and hash without a copy, where that can be done.
  bool peek(uint32_t index, Block& block) const;
  // Puts the data at `room`, and sets the block's pages and hash.
  WorkerError read(uint32_t index, Block& block, uint8_t* buffer, std::span<uint8_t>& data) const;

  // Both replace the data by its stored bytes, and set all else of the block but its position.
  void encode(Block& block, Effort effort, std::span<uint8_t> data);
  void encode_patch(Block& block, PatchHeader patch, Effort effort, std::span<uint8_t> data);

 private:
  Encoded compress(ByteView data, Effort effort);

  const PendingImage& image_;
  uint8_t* scratch_;
  Compressor compressor_;
};

}  // namespace cr::storage
