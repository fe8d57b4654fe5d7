// DirectAppender appends to an image with O_DIRECT, with one write in flight for each thread.
// Direct writes must cover whole pages, so each call carries its last partial page over to the next
// call.
#pragma once

#include "ckpt/image/io/direct_io.h"
#include "ckpt/image/io/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class DirectAppender {
 public:
  // `direct` is the file of `fd`, opened with O_DIRECT. `end` is the size of the file, and is kept
  // up to date.
  DirectAppender(int fd, Fd direct, uint64_t& end);

  // See Appender::append() and Appender::finish().
  WorkerError append(std::span<uint8_t> bytes, uint64_t& position);
  WorkerError finish();

 private:
  void reserve_space();

  int fd_;
  Fd direct_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t reserved_end_;
  bool may_reserve_ = true;

  // The partial pages at the start and the end of the appended range go through the page cache.
  // They are held back until finish(), because the kernel fails a direct write that meets a dirty
  // page. `head_` is the first of these partial pages: the range from the file's old end to the
  // next page boundary.
  Range head_;
  uint8_t head_bytes_[kDirectAlignment];
  uint8_t tail_bytes_[kDirectAlignment] = {};
};

}  // namespace cr::storage
