// One thread's means of reading blocks. They come from a checked Index.
#pragma once

#include "ckpt/image/codec.h"
#include "ckpt/image/workers.h"

namespace cr::storage {

// Reads the stored bytes of one block into `into`, and compares their checksum.
Fault read_stored(int fd, const Kernels& kernels, const Block& block, uint8_t* into);

class Unpacker {
 public:
  static size_t workspace_size();
  Unpacker(int fd, const Kernels& kernels, std::span<uint8_t> workspace);

  // Compares the checksums of the stored bytes only.
  Fault check(std::span<const Block> blocks);
  // `memory` stands for the start of the content.
  Fault unpack_into(const ContentEntry& content, std::span<const Block> blocks, uint8_t* memory);
  // Hands out each run of pages with its offset in the content.
  Fault unpack_each(const ContentEntry& content, std::span<const Block> blocks,
                    FunctionRef<void(uint64_t, ByteView)> take);

 private:
  Fault fetch_each(std::span<const Block> blocks, FunctionRef<bool(const Block&, ByteView)> accept);
  Fault read_in_place(const ContentEntry& content, std::span<const Block> blocks, uint8_t* memory);
  bool decode(const Block& block, ByteView stored, std::span<uint8_t> data);

  int fd_;
  Kernels kernels_;
  uint8_t* stored_;
  uint8_t* data_;
  Decompressor decompressor_;
};

}  // namespace cr::storage
