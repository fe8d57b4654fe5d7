// Adds to the end of a file from several threads, and keeps the disk busy meanwhile.
#pragma once

#include "ckpt/image/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class Appender {
 public:
  static constexpr unsigned kMostPressure = 2;

  // `end` follows the file's end.
  Appender(int fd, uint64_t& end);

  // Tells where the bytes went.
  Fault append(ByteView bytes, uint64_t& position);

  // From 0, while storage keeps up, to kMostPressure, when it has long been the slow part.
  unsigned pressure() const { return pressure_; }

 private:
  long write(ByteView bytes);
  long await_old_writeback();
  void note_wait(int64_t start, int64_t end);

  int fd_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t started_;  // Writeback has been asked for up to here,
  uint64_t awaited_;  // and has ended up to here.
  int64_t period_start_ = monotonic_now();
  int64_t waited_ = 0;
  std::atomic<unsigned> pressure_{0};
};

}  // namespace cr::storage
