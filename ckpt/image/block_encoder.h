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
  BlockEncoder(const Draft& draft, std::span<uint8_t> workspace);

  // Sets the block's pages and hash without a copy, where that can be done.
  bool peek(uint32_t place, Block& block) const;
  // Puts the data at `room`, and sets the block's pages and hash.
  Fault read(uint32_t place, Block& block, uint8_t* room, std::span<uint8_t>& data) const;

  // Both replace the data by its stored bytes, and set all else of the block but its position.
  void encode(Block& block, Effort effort, std::span<uint8_t> data);
  void encode_patch(Block& block, PatchHeader patch, Effort effort, std::span<uint8_t> data);

 private:
  Encoded compress(ByteView data, Effort effort);

  const Draft& draft_;
  uint8_t* buffer_;
  Compressor compressor_;
};

}  // namespace cr::storage
