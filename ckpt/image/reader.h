// Reads an image. Nothing is handed out before its checksum has been compared.
#pragma once

#include "ckpt/image/content.h"
#include "ckpt/image/index.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/range.h"

namespace cr {

struct ContentInfo {
  uint64_t size = 0;
  uint64_t data_bytes = 0;    // Without holes.
  uint64_t stored_bytes = 0;  // Its share of the file.
};

// Fresh, writable, private anonymous memory that is to receive a whole content.
struct Destination {
  ContentId content = kNoContent;
  uint8_t* memory = nullptr;
  bool may_use_huge_pages = true;
};

// No thread of the reader's lives between calls, and it maps nothing that outlives a call.
class ImageReader {
 public:
  // Checks the header, the index and the record, and refuses what is not a sound image.
  static Result<ImageReader> open(const String& path);

  // Goes on from another reader's fd() and header(), whatever has been saved to `path` since.
  static Result<ImageReader> take_over(Fd file, const String& path, const storage::Header& header);

  const storage::Header& header() const { return index_.header; }
  const String& path() const { return path_; }
  int fd() const { return file_.get(); }
  uint32_t format_version() const { return index_.header.version; }
  // 1 after a full save, and one more after each incremental one.
  uint64_t generation() const { return index_.header.generation; }
  ByteView record() const { return record_; }

  uint32_t content_count() const { return index_.header.content_count - 1; }
  // `content` is from 1 to content_count().
  ContentInfo info(ContentId content) const;
  Vector<Range> extents(ContentId content) const;

  // Fills all destinations on all allowed CPUs, and leaves holes untouched.
  Status load(std::span<const Destination> destinations) const;
  // Checks the stored bytes of these contents without unpacking them.
  Status verify(std::span<const ContentId> contents) const;
  // Unpacks and checks everything.
  Status verify_all() const;
  // Whether a file holds the content from `offset` on, with zeros beyond its end. Compares hashes.
  bool matches(ContentId content, int fd, uint64_t offset) const;

  // These refuse an id or a range that the image does not have.
  Status read(ContentId content, uint64_t offset, std::span<uint8_t> into) const;
  Result<Bytes> read_all(ContentId content) const;
  // Writes the content from `offset` on in a file, and skips holes.
  Status copy_to(ContentId content, int fd, uint64_t offset, Text name) const;

 private:
  ImageReader(Fd file, const String& path);

  Status read_tables(const storage::Header& header);

  bool has(ContentId content) const { return content != kNoContent && content <= content_count(); }
  Status require(ContentId content) const;
  // These two count contents from 0, and so reach the record.
  Status read_entry(size_t entry, uint64_t offset, std::span<uint8_t> into) const;
  Result<Bytes> read_whole_entry(size_t entry) const;

  String path_;
  Fd file_;
  storage::SimdOps simd_;
  storage::Index index_;
  Bytes record_;
};

}  // namespace cr
