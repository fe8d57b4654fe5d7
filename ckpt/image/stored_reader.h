// Fetches the stored bytes of blocks for one thread, with one read for those that lie together.
#pragma once

#include "ckpt/image/direct_io.h"
#include "ckpt/image/format.h"
#include "ckpt/image/workers.h"

namespace cr::storage {

// What the threads of one workload read from.
struct StoredFile {
  // For one thread, which does better with the cache's reading ahead.
  explicit StoredFile(int cached_fd) : fd(cached_fd) {}
  // `blocks` are all that the file holds.
  StoredFile(int cached_fd, std::span<const Block> blocks, uint64_t bytes_to_read);

  int fd;
  Fd direct;
};

class StoredReader {
 public:
  static size_t workspace_size(const StoredFile& file);
  // The workspace starts on a page.
  StoredReader(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace);

  // Gives the bytes of the first block until the next call. They have passed its checksum and, if
  // they are not compressed, its hash. The other blocks are likely to be asked for next.
  WorkerError fetch(std::span<const Block> upcoming, ByteView& stored);
  WorkerError fetch_base(const PatchHeader& patch, ByteView& stored);

  // Reads through the cache, and checks nothing.
  WorkerError read_unchecked(std::span<uint8_t> into, uint64_t position) const;
  bool is_direct() const { return file_.direct.valid(); }

 private:
  struct Buffer {
    uint8_t* bytes;
    Range held;  // Positions in the file.
  };

  Range run_from(std::span<const Block> upcoming, uint64_t longest) const;
  ByteView held(Range wanted) const;
  WorkerError fill(Buffer& buffer, Range wanted) const;

  const StoredFile& file_;
  SimdOps simd_;
  // Incremental saves leave a long run of old blocks, with newer ones from elsewhere in between.
  Buffer run_;
  Buffer side_;
};

}  // namespace cr::storage
