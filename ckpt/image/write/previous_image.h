// Reuses the blocks of the previous image, so that a save need not compress or write unchanged data
// again.
#pragma once

#include "ckpt/image/io/image_file.h"
#include "ckpt/image/read/block_reader.h"
#include "ckpt/image/write/pending_image.h"

namespace cr::storage {

// The previous image, as the worker threads of one write pass share it.
class PreviousImage {
 public:
  PreviousImage(const PendingImage& image, ImageFile& file);
  PreviousImage(const PreviousImage&) = delete;
  PreviousImage& operator=(const PreviousImage&) = delete;
  ~PreviousImage();

  bool reads_directly() const { return previous_.direct.valid(); }
  size_t workspace_size() const;
  // Records that the previous image is damaged. All blocks that are reused from now on are read
  // back first, and the next save is a full one.
  void note_damage() { found_damage_ = true; }

 private:
  friend class BlockReuser;

  const PendingImage& image_;
  ImageFile& file_;
  StoredFile previous_;
  bool may_patch_;
  std::atomic<bool> found_damage_{false};
};

// Reuses unchanged blocks of the previous image. Each worker thread has its own. In every call,
// `block` is an element of PendingImage::blocks, and `ahead` is the number of blocks left in the
// worker's task, including this block.
class BlockReuser {
 public:
  // `workspace` may be empty if there is no previous image.
  BlockReuser(PreviousImage& previous_image, std::span<uint8_t> workspace);

  // For an incremental save: points `block` at stored bytes with the same data in the previous
  // image. Returns false if there are no such bytes, or if they are read back and found damaged.
  bool share(Block& block, size_t ahead);
  // For an incremental save: finds an old block that has most of `data`. Returns the header of a
  // patch, which names that block and the pages that differ.
  std::optional<PatchHeader> find_base(const Block& block, ByteView data);
  // For a full save: copies the stored bytes of an old block with the same data to `buffer`, which
  // spares compressing the data. Returns false if there is no such block.
  bool copy(Block& block, size_t ahead, uint8_t* buffer);

 private:
  std::span<const Block> following(const Block& old, size_t ahead) const;
  const Block* old_block_in_place_of(const Block& block) const;
  bool succeeded(WorkerError error);

  PreviousImage& previous_image_;
  const PendingImage& image_;
  uint8_t* base_;
  std::optional<BlockReader> reader_;
  // The index of the last unchanged block in the previous image, minus its index in the new image.
  // Contents have no identity across saves, so the old version of a changed block is looked for at
  // the same distance.
  ptrdiff_t distance_ = 0;
  unsigned tries_left_;  // How many more searches for a base may fail in a row.
};

}  // namespace cr::storage
