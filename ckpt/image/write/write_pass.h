// A write pass spreads a range of a PendingImage's blocks over worker threads, and appends the
// stored bytes that they produce to the image file.
#pragma once

#include "ckpt/image/io/appender.h"
#include "ckpt/image/io/image_file.h"
#include "ckpt/image/write/pending_image.h"

namespace cr::storage {

struct WritePass {
  // Indexes in PendingImage::blocks.
  Range block_range;
  uint64_t bytes = 0;            // About how many bytes the pass will read.
  size_t memory_per_worker = 0;  // The bytes that each worker needs besides its WorkerBatch's.
  // The workers read an image with O_DIRECT, and so wait for the disk.
  bool reads_directly = false;
};

// One worker's part in a write pass. It collects encoded blocks in a buffer, and appends many with
// one system call.
class WorkerBatch {
 public:
  struct Shared;

  WorkerBatch(Shared& shared, Worker& worker);

  // Takes tasks until none is left, and calls `handle` for each of their blocks. Its arguments are
  // the block's index, and the number of blocks left in the task, including that block.
  WorkerError for_each_block(FunctionRef<WorkerError(uint32_t, size_t)> handle);
  // Where the next block's stored bytes go. There is space for kLargeBlockSize bytes.
  uint8_t* buffer() const { return buffer_ + batch_size_; }
  // Adds `block`, whose stored bytes are at buffer(). Its position is set when the batch is
  // written.
  WorkerError add(Block& block);
  // Whether this pass ends sooner if it leaves data uncompressed that is slow to compress.
  bool disk_outruns_zstd() const;

 private:
  static constexpr size_t kMaxInBatch = 256;

  WorkerError write_batch();

  Shared& shared_;
  Worker& worker_;
  uint8_t* buffer_;
  size_t batch_size_ = 0;
  Block* blocks_[kMaxInBatch];
  size_t block_count_ = 0;
};

// Calls `work` in each worker thread. A pass of kBytesNeverCached or more uses direct I/O, if the
// file system suits it and PendingImage::keeps_in_cache is not set.
Status run_write_pass(PendingImage& image, ImageFile& file, const WritePass& pass,
                      FunctionRef<WorkerError(Worker&, WorkerBatch&)> work);

}  // namespace cr::storage
