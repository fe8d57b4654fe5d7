// Writes an image so that the previous one stays whole until the new one is on disk.
#pragma once

#include "ckpt/image/draft.h"
#include "ckpt/image/image_file.h"
#include "ckpt/image/source.h"
#include "ckpt/sys/result.h"

namespace cr {

struct WriteTotals {
  uint64_t content_bytes = 0;  // Without holes.
  uint64_t written_bytes = 0;
  uint64_t image_bytes = 0;
  bool incremental = false;
};

// No thread of the writer's lives between calls, so the caller may fork and go on in the child.
// Dropped without a commit, it leaves the previous image and no other file.
class ImageWriter {
 public:
  static Result<ImageWriter> open(const String& path, const WriterOptions& options);

  // Only notes the source.
  ContentId add(ContentSource source);
  // Keeps the bytes until they are written.
  ContentId add(Bytes bytes);
  // Has what is written from now on stay in the page cache, where later saves read it back. That is
  // slower on a fast disk, and so for a save that no job waits for.
  void keep_in_cache() { image_.keeps_in_cache = true; }
  // A ckpt that lacks the feature will refuse the image.
  void require(storage::Feature feature) { required_features_ |= feature_bit(feature); }
  // Reads everything added so far.
  Status flush();
  // The space of a replaced image is freed when the writer is dropped, which can take a while.
  Result<WriteTotals> commit(ByteView description);

  // The descriptors that the writer holds.
  Vector<int> descriptors() const { return file_.descriptors(); }

 private:
  ImageWriter(storage::ImageFile file, const WriterOptions& options);

  bool load_previous_index(uint64_t largest_size);
  Status consider_appending(bool last);
  Status write_pending(bool last);
  Result<bool> should_append(uint64_t file_size, bool last);
  Status compact();
  Result<storage::Header> write_tables();

  storage::ImageFile file_;
  storage::PendingImage image_;
  storage::FeatureSet required_features_ = 0;
  bool considered_appending_ = false;
  bool ended_ = false;  // By a commit, or by a failure that lost contents.
};

}  // namespace cr
