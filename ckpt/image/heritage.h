// Takes blocks over from the image that a save replaces.
#pragma once

#include "ckpt/image/draft.h"
#include "ckpt/image/image_file.h"
#include "ckpt/image/stored_reader.h"

namespace cr::storage {

// What the threads of one pass share.
class Heritage {
 public:
  Heritage(const Draft& draft, ImageFile& file);
  Heritage(const Heritage&) = delete;
  Heritage& operator=(const Heritage&) = delete;
  ~Heritage();

  bool reads_directly() const { return previous_.direct.valid(); }
  size_t workspace_size() const {
    return StoredReader::workspace_size(previous_);
  }
  // Has all further blocks read back, and makes the next save a full one.
  void note_damage() { suspect_ = true; }

 private:
  friend class Heir;

  const Draft& draft_;
  ImageFile& file_;
  StoredFile previous_;
  std::atomic<bool> suspect_{false};
};

// One thread's means of taking them. `ahead` is how many blocks its task has left, with this one.
class Heir {
 public:
  Heir(Heritage& heritage, std::span<uint8_t> workspace);

  // When appending: points `block` at the old copy, unless there is none, or it is read back and
  // found damaged.
  bool share(Block& block, size_t ahead);
  // When writing a new file: puts the old stored bytes at `room`, which spares compressing them.
  bool copy(Block& block, size_t ahead, uint8_t* room);

 private:
  bool read(const Block& old, size_t ahead, ByteView& stored);

  Heritage& heritage_;
  const Draft& draft_;
  StoredReader reader_;
};

}  // namespace cr::storage
