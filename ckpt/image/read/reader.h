// ImageReader reads an image: its record, and its contents in whole or in part. A call that
// succeeds has verified the checksums of all data that it returns.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/image/format/content.h"
#include "ckpt/image/format/index.h"
#include "ckpt/image/read/destination.h"
#include "ckpt/sys/file.h"

namespace cr {

struct ContentInfo {
  uint64_t size = 0;
  uint64_t data_bytes = 0;  // The size without holes.
  // The bytes that the content takes in the image file. A patched block counts at its unpatched
  // size.
  uint64_t stored_bytes = 0;
};

// The reader's threads and mappings exist only during a call.
class ImageReader {
 public:
  // Opens an image, and checks its header, its index and its record.
  static Result<ImageReader> open(const String& path);

  // Opens the generation that another reader had open, given that reader's fd() and header(). Later
  // saves to `path` make no difference.
  static Result<ImageReader> from_descriptor(Fd file, const String& path,
                                             const storage::Header& header);

  // A reader without contents, for a job that has no image at `path`.
  static ImageReader none(const String& path);

  const storage::Header& header() const { return index_.header; }
  const String& path() const { return path_; }
  int fd() const { return file_.get(); }
  uint32_t format_version() const { return index_.header.version; }
  // 1 after a full save, and one more after each incremental one.
  uint64_t generation() const { return index_.header.generation; }
  ByteView record() const { return record_; }
  // Both functions free memory. After forget_contents(), the reader has no contents.
  void forget_record() { record_ = Bytes(); }
  void forget_contents() { index_ = {.header = {.content_count = 1}}; }

  uint32_t content_count() const { return index_.header.content_count - 1; }
  // `content` is from 1 to content_count().
  ContentInfo info(ContentId content) const;
  Vector<Range> extents(ContentId content) const;
  // Whether the content exists, ends where `offsets` does, and has no data before them.
  bool fills(ContentId content, Range offsets) const;

  // Fills all destinations on all allowed CPUs, and leaves holes untouched.
  Status load(std::span<const Destination> destinations) const;
  // Checks the stored bytes of these contents without unpacking them.
  Status verify(std::span<const ContentId> contents) const;
  Status verify_stored_bytes() const;  // Of all contents.
  // Unpacks and checks everything.
  Status verify_all() const;
  // Whether the file `fd` holds the same bytes as the content, starting at `offset`. Bytes beyond
  // the end of the file count as zeros. This compares hashes, and reads nothing from the image.
  bool matches(ContentId content, int fd, uint64_t offset) const;

  // These fail for a content or a range that the image does not have. read_all() also fails for a
  // content that is larger than kMaxWholeRead.
  Status read(ContentId content, uint64_t offset, std::span<uint8_t> into) const;
  Result<Bytes> read_all(ContentId content) const;
  // Writes the content to the file `fd`, starting at `offset`, and skips holes. `name` is that
  // file's name for error messages.
  Status copy_to(ContentId content, int fd, uint64_t offset, Text name) const;

 private:
  ImageReader(Fd file, const String& path);

  Status read_tables(const storage::Header& header);

  bool has(ContentId content) const { return content != kNoContent && content <= content_count(); }
  Status require(ContentId content) const;
  // These two take an index in the table of contents, which counts from 0 and includes the record.
  Status read_entry(size_t entry, uint64_t offset, std::span<uint8_t> into) const;
  Result<Bytes> read_whole_entry(size_t entry) const;

  String path_;
  Fd file_;
  storage::SimdOps simd_;
  storage::Index index_;
  Bytes record_;
};

}  // namespace cr
