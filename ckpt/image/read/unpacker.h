// Unpacker checks or decodes a series of blocks, and delivers their pages. The blocks must come
// from a validated Index. Each worker thread has its own Unpacker.
#pragma once

#include "ckpt/image/read/block_reader.h"

namespace cr::storage {

class Unpacker {
 public:
  static size_t workspace_size(const StoredFile& file);
  Unpacker(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace);

  // Announces that the blocks up to `last`, in the order of the index, will be needed soon.
  void read_ahead_to(const Block& last) { last_ahead_ = &last; }

  // Verifies the checksums of the stored bytes, without decoding them.
  WorkerError check(std::span<const Block> blocks);
  // Decodes the blocks to their offsets in `memory`, which is where the content starts.
  WorkerError unpack_into(const ContentEntry& content, std::span<const Block> blocks,
                          uint8_t* memory);
  // Calls `take` for each run of adjacent pages, with the run's offset in the content.
  WorkerError unpack_each(const ContentEntry& content, std::span<const Block> blocks,
                          FunctionRef<void(uint64_t, ByteView)> take);

 private:
  std::span<const Block> upcoming(std::span<const Block> blocks) const;
  WorkerError read_in_place(const ContentEntry& content, std::span<const Block> blocks,
                            uint8_t* memory);

  SimdOps simd_;
  uint8_t* data_;
  BlockReader reader_;
  const Block* last_ahead_ = nullptr;
};

}  // namespace cr::storage
