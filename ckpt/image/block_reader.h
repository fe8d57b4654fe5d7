// One thread's way from a block's entry to its data.
#pragma once

#include "ckpt/image/codec.h"
#include "ckpt/image/stored_reader.h"

namespace cr::storage {

// Each call is about the first of `upcoming`, as in StoredReader, and its result lasts until the
// next.
class BlockReader {
 public:
  static size_t workspace_size(const StoredFile& file);
  BlockReader(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace);

  StoredReader& stored() { return stored_; }

  // Compares the checksums of all stored bytes that the block needs.
  WorkerError check(std::span<const Block> upcoming);
  // `room` has the data's size. Data that needs no decoding is not copied there.
  WorkerError read(std::span<const Block> upcoming, std::span<uint8_t> buffer, ByteView& data);
  // The same for what a new patch to this block would rest on, which `patch` is set to name.
  WorkerError read_base(const Block& block, PatchHeader& patch, std::span<uint8_t> buffer,
                        ByteView& data);

 private:
  WorkerError fetch_patch(std::span<const Block> upcoming, PatchHeader& patch, ByteView& rest);
  WorkerError read_patched(std::span<const Block> upcoming, std::span<uint8_t> buffer);

  SimdOps simd_;
  uint8_t* new_pages_;
  Decompressor decompressor_;
  StoredReader stored_;
};

}  // namespace cr::storage
