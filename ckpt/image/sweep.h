// Spreads some of a draft's blocks over workers, and appends what they make of them to the file.
#pragma once

#include "ckpt/image/appender.h"
#include "ckpt/image/draft.h"
#include "ckpt/image/image_file.h"

namespace cr::storage {

struct WritePass {
  Range block_range;
  uint64_t bytes = 0;
  size_t memory_per_worker = 0;
  bool reads_directly = false;
};

// One worker's part in a sweep. It collects stored blocks, and appends many with one call.
class WorkerBatch {
 public:
  struct Shared;

  WorkerBatch(Shared& shared, Worker& worker);

  // Runs `handle` on each of this worker's places. It also gets the number of places from there to
  // the end of the task.
  WorkerError for_each_block(FunctionRef<WorkerError(uint32_t, size_t)> handle);
  // Has space for the largest block.
  uint8_t* buffer() const { return buffer_ + batch_size_; }
  // Its stored bytes are at room().
  WorkerError add(Block& block);
  Effort effort() const;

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

// Where the draft and the file allow it, a very large sweep writes directly. A smaller one does so,
// with a new set of workers, once the disk has proved faster than the page cache.
Status run_write_pass(PendingImage& image, ImageFile& file, const WritePass& pass,
                      FunctionRef<WorkerError(Worker&, WorkerBatch&)> work);

}  // namespace cr::storage
