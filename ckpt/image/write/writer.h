// ImageWriter writes an image. The previous image stays intact until the new one is on disk. A save
// is either full or incremental; see docs/image-format.md. The ImageWriter itself chooses between
// the two, in should_append(), and decides in finish() whether to compact the image.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/image/write/pending_image.h"
#include "ckpt/image/write/source.h"
#include "ckpt/sys/stored_fd.h"

namespace cr {

struct WriteTotals {
  uint64_t content_bytes = 0;  // The size of all contents, without holes.
  uint64_t written_bytes = 0;  // The bytes that this save has added to the image file.
  uint64_t image_bytes = 0;    // The size of the image file.
  bool incremental = false;
};

// The worker threads exist only during a call, so the caller may fork between calls and go on in
// the child. An ImageWriter that is destroyed without a commit leaves the previous image and no
// other file.
class ImageWriter {
 public:
  static Result<ImageWriter> open(const String& path, const WriterOptions& options);

  // Adds a content. The source is not read until flush() or finish().
  ContentId add(ContentSource source);
  // Adds a content, and keeps `bytes` until they are written.
  ContentId add(Bytes bytes);
  // Returns a descriptor for `fd` that a ContentSource can name. The descriptor stays open until
  // the contents that name it are written, provided that they are added before the next
  // keep_open(). An FdRef that is not in a DescriptorStore is returned as it is, and the caller
  // must keep it open.
  Result<int> keep_open(FdRef fd);
  Result<int> keep_open(Fd fd);
  // Closes the descriptors that keep_open() holds. All contents must have been flushed.
  void close_sources();
  // Bounds the buffers and dirty pages to about `for_buffers` together. If the image is itself in
  // memory, as on a tmpfs, the save fails before it adds more than `for_image` bytes.
  void limit_memory(uint64_t for_buffers, uint64_t for_image);
  // Avoids direct I/O from now on, so that the image stays in the page cache, where later saves
  // read it back. That is slower on a fast disk, so it is meant for a save that the job does not
  // wait for.
  void keep_in_cache() { image_.keeps_in_cache = true; }
  // Gives an estimate of the size of the remaining contents, in which pages that processes share
  // count once. The estimate only serves to choose between direct I/O and the page cache.
  void expect_distinct_bytes(uint64_t bytes) { image_.distinct_bytes = bytes; }
  // A ckpt that lacks the feature will refuse the image.
  void require(storage::Feature feature) { required_features_ |= feature_bit(feature); }
  // Reads and writes all contents that have been added so far.
  Status flush();
  // Flushes if so many contents are pending that their list takes much memory.
  Status flush_if_crowded();

  // A save ends with these three steps, in order.
  //
  // Writes the pending contents, the tables, and `description`, the encoded record of the job.
  Status finish(Bytes description);
  // Syncs the new image. A restart would still get the previous image.
  Status prepare();
  // Replaces the previous image with the new one, atomically. The space of a replaced image is
  // freed only when the ImageWriter is destroyed, which can take a while.
  Result<WriteTotals> commit();
  // As commit(), but the previous image can still be read with its old header: a full save gets
  // the name `new_path`, and an incremental one has only appended.
  Result<WriteTotals> commit_beside(const String& new_path);
  // All three steps at once.
  Result<WriteTotals> commit(ByteView description);

  // The path of the previous image, and after a commit that of the new one.
  const String& path() const { return file_.path(); }
  const storage::Header& header() const { return header_; }  // Complete after prepare().
  // The descriptors that the ImageWriter holds on the image and its temporary file.
  Vector<int> descriptors() const { return file_.descriptors(); }

 private:
  ImageWriter(storage::ImageFile file, const WriterOptions& options);

  bool load_previous_index(uint64_t largest_size);
  // In the next three functions, `last` is true for the save's final flush, from finish().
  Status consider_appending(bool last);
  Status write_pending(bool last);
  Result<bool> should_append(uint64_t file_size, bool last);
  Status compact();
  Status check_not_abandoned() const;
  Result<storage::Header> write_tables();

  storage::ImageFile file_;
  storage::PendingImage image_;
  Vector<Fd> sources_;
  storage::FeatureSet required_features_ = 0;
  storage::Header header_;  // Set by finish().
  uint64_t record_size_ = 0;
  bool considered_appending_ = false;
  bool ended_ = false;  // Set by a commit, or by a failure that has lost contents.
};

}  // namespace cr
