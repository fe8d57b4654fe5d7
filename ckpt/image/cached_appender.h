// Appends through the page cache, and keeps the disk busy meanwhile.
#pragma once

#include "ckpt/image/effort.h"
#include "ckpt/image/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class CachedAppender {
 public:
  // `end` follows the file's end.
  CachedAppender(int fd, uint64_t& end, unsigned threads);

  // Tells where the bytes went.
  Fault append(ByteView bytes, uint64_t& position);

  Effort effort() const { return gauge_.effort(); }

 private:
  long await_old_writeback();

  int fd_;
  bool syncs_ranges_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t started_;  // Writeback has been asked for up to here,
  uint64_t awaited_;  // and has ended up to here.
  EffortGauge gauge_;
};

}  // namespace cr::storage
