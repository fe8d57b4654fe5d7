// Spreads some of a draft's blocks over workers, and appends what they make of them to the file.
#pragma once

#include "ckpt/image/appender.h"
#include "ckpt/image/draft.h"
#include "ckpt/image/image_file.h"

namespace cr::storage {

struct Sweep {
  Range places;
  uint64_t bytes = 0;
  size_t memory_per_worker = 0;
  bool reads_directly = false;
};

// One worker's part in a sweep. It collects stored blocks, and appends many with one call.
class Lane {
 public:
  struct Leg;

  Lane(Leg& leg, Worker& worker);

  // Runs `handle` on each of this worker's places. It also gets the number of places from there to
  // the end of the task.
  Fault work_through(FunctionRef<Fault(uint32_t, size_t)> handle);
  // Has space for the largest block.
  uint8_t* room() const { return batch_ + batch_size_; }
  // Its stored bytes are at room().
  Fault add(Block& block);
  Effort effort() const;

 private:
  static constexpr size_t kMostInBatch = 256;

  Fault write_batch();

  Leg& leg_;
  Worker& worker_;
  uint8_t* batch_;
  size_t batch_size_ = 0;
  Block* blocks_[kMostInBatch];
  size_t block_count_ = 0;
};

// Where the draft and the file allow it, a very large sweep writes directly. A smaller one does so,
// with a new set of workers, once the disk has proved faster than the page cache.
Status run_sweep(Draft& draft, ImageFile& file, const Sweep& sweep,
                 FunctionRef<Fault(Worker&, Lane&)> work);

}  // namespace cr::storage
