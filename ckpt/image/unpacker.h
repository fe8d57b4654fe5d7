// One thread's means of reading blocks. They come from a checked Index.
#pragma once

#include "ckpt/image/block_reader.h"

namespace cr::storage {

class Unpacker {
 public:
  static size_t workspace_size(const StoredFile& file);
  Unpacker(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace);

  // The blocks up to this one, in the index's order, are going to be asked for.
  void read_ahead_to(const Block& last) { last_ahead_ = &last; }

  // Compares the checksums of the stored bytes only.
  WorkerError check(std::span<const Block> blocks);
  // `memory` stands for the start of the content.
  WorkerError unpack_into(const ContentEntry& content, std::span<const Block> blocks,
                          uint8_t* memory);
  // Hands out each run of pages with its offset in the content.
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
