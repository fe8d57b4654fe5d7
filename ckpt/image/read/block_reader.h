// BlockReader reads a block from an image, checks it, decompresses it and applies its patch. Each
// worker thread has its own.
#pragma once

#include "ckpt/image/format/codec.h"
#include "ckpt/image/read/stored_reader.h"

namespace cr::storage {

// Each call works on the first block of `upcoming`; the other blocks are a hint for reading ahead.
// A view that a call returns is valid until the next call.
class BlockReader {
 public:
  static size_t workspace_size(const StoredFile& file);
  BlockReader(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace);

  StoredReader& stored() { return stored_; }

  // Verifies the checksums of the block's stored bytes and, for a patch, those of its base.
  WorkerError check(std::span<const Block> upcoming);
  // Points `data` at the block's data. Encoded data is decoded into `buffer`, which must have
  // exactly the size of the data. Other data is not copied.
  WorkerError read(std::span<const Block> upcoming, std::span<uint8_t> buffer, ByteView& data);
  // Reads the data that a new patch for `block` would be based on: the block's own data or, if the
  // block is a patch, that of its base. Sets the base's fields in `patch`. Leaves `data` empty if a
  // compressed base does not have the size of `buffer`.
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
