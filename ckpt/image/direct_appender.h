// Appends past the page cache, with a write under way for each thread. Only whole pages can go that
// way, so each piece hands its odd end on to the next.
#pragma once

#include "ckpt/image/direct_io.h"
#include "ckpt/image/effort.h"
#include "ckpt/image/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class DirectAppender {
 public:
  // `direct` is the file of `fd`. `end` follows the file's end.
  DirectAppender(int fd, Fd direct, uint64_t& end, unsigned threads);

  // As Appender's.
  WorkerError append(std::span<uint8_t> bytes, uint64_t& position);
  WorkerError finish();

  Effort effort() const { return gauge_.effort(); }

 private:
  void reserve_space();
  void note_write_began();
  void note_write_ended(uint64_t bytes);

  int fd_;
  Fd direct_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t reserved_end_;
  bool may_reserve_ = true;

  // The pages at either end are not wholly ours, and go through the cache. They wait for finish(),
  // since the kernel fails a direct write that meets a dirty page.
  Range head_;
  uint8_t head_bytes_[kDirectAlignment];
  uint8_t tail_bytes_[kDirectAlignment] = {};

  // The disk is the slow part while most threads wait for it.
  unsigned saturation_threshold_;
  unsigned writes_under_way_ = 0;
  int64_t saturated_since_ = 0;
  EffortGauge gauge_;
};

}  // namespace cr::storage
