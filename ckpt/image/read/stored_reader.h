// StoredReader reads and checks the stored bytes of blocks, and combines neighbouring blocks into
// one read. Each worker thread has its own.
#pragma once

#include "ckpt/image/format/format.h"
#include "ckpt/image/io/direct_io.h"
#include "ckpt/image/io/workers.h"

namespace cr::storage {

// The image file from which the workers read. `direct` is valid if direct I/O is likely to be
// faster.
struct StoredFile {
  // Reads through the page cache, whose read-ahead is best for a single thread.
  explicit StoredFile(int cached_fd) : fd(cached_fd) {}
  // Chooses whether to use direct I/O. `blocks` are all the blocks in the file.
  StoredFile(int cached_fd, std::span<const Block> blocks, uint64_t bytes_to_read);

  int fd;
  Fd direct;
};

class StoredReader {
 public:
  static size_t workspace_size(const StoredFile& file);
  // `workspace` must start on a page boundary.
  StoredReader(const StoredFile& file, const SimdOps& simd, std::span<uint8_t> workspace);

  // Points `stored` at the stored bytes of the first block of `upcoming`, until the next call.
  // Verifies their checksum and, if they are not compressed, their hash. The other blocks are a
  // hint for reading ahead.
  WorkerError fetch(std::span<const Block> upcoming, ByteView& stored);
  WorkerError fetch_base(const PatchHeader& patch, ByteView& stored);

  // Reads through the page cache, and verifies nothing.
  WorkerError read_unchecked(std::span<uint8_t> into, uint64_t position) const;
  bool is_direct() const { return file_.direct.valid(); }

 private:
  struct Buffer {
    uint8_t* bytes;
    Range held;  // The range of the file that the buffer holds.
  };

  Range run_from(std::span<const Block> upcoming, uint64_t longest) const;
  ByteView held(Range wanted) const;
  WorkerError fill(Buffer& buffer, Range wanted) const;

  const StoredFile& file_;
  SimdOps simd_;
  // After incremental saves, a content is a long run of old blocks, interrupted by newer blocks
  // that lie elsewhere in the file. The newer blocks are read into `side_`, so that `run_` keeps
  // the run.
  Buffer run_;
  Buffer side_;
};

}  // namespace cr::storage
