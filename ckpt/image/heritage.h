// Takes blocks over from the image that a save replaces.
#pragma once

#include "ckpt/image/block_reader.h"
#include "ckpt/image/draft.h"
#include "ckpt/image/image_file.h"

namespace cr::storage {

// What the threads of one pass share.
class PreviousImage {
 public:
  PreviousImage(const PendingImage& image, ImageFile& file);
  PreviousImage(const PreviousImage&) = delete;
  PreviousImage& operator=(const PreviousImage&) = delete;
  ~PreviousImage();

  bool reads_directly() const { return previous_.direct.valid(); }
  size_t workspace_size() const;
  // Has all further blocks read back, and makes the next save a full one.
  void note_damage() { found_damage_ = true; }

 private:
  friend class BlockReuser;

  const PendingImage& image_;
  ImageFile& file_;
  StoredFile previous_;
  bool may_patch_;
  std::atomic<bool> found_damage_{false};
};

// One thread's means of taking them. Each `block` is in the draft, and `ahead` is how many its task
// has left, with this one.
class BlockReuser {
 public:
  // Needs no workspace if there is no predecessor.
  BlockReuser(PreviousImage& previous_image, std::span<uint8_t> workspace);

  // When appending: points `block` at the old copy, unless there is none, or it is read back and
  // found damaged.
  bool share(Block& block, size_t ahead);
  // When appending: names an old block that has most of this data, and the pages that it lacks.
  std::optional<PatchHeader> find_base(const Block& block, ByteView data);
  // When writing a new file: puts the old stored bytes at `room`, which spares compressing them.
  bool copy(Block& block, size_t ahead, uint8_t* buffer);

 private:
  std::span<const Block> following(const Block& old, size_t ahead) const;
  const Block* old_block_in_place_of(const Block& block) const;
  bool succeeded(WorkerError error);

  PreviousImage& previous_image_;
  const PendingImage& image_;
  uint8_t* base_;
  std::optional<BlockReader> reader_;
  // Contents have no names that outlast a save. So a changed block is looked for as far from its
  // place in the draft as the last unchanged one was.
  ptrdiff_t distance_ = 0;
  unsigned tries_left_;
};

}  // namespace cr::storage
