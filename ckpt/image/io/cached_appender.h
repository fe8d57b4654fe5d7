// CachedAppender appends to an image through the page cache. It starts writeback as it goes, which
// keeps the disk busy and bounds the number of dirty pages.
#pragma once

#include "ckpt/image/io/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class CachedAppender {
 public:
  // `end` is the size of the file, and is kept up to date.
  CachedAppender(int fd, uint64_t& end, uint64_t most_dirty);

  // How many threads will be blocked in fdatasync() while about `bytes` are appended.
  static unsigned waiting_threads(int fd, uint64_t bytes);

  // Appends `bytes`, and sets `position` to their offset in the file.
  WorkerError append(ByteView bytes, uint64_t& position);

 private:
  long await_old_writeback();
  bool begin_sync_if_due();
  long run_intermediate_sync();

  int fd_;
  bool syncs_ranges_;
  uint64_t writeback_step_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t started_;  // Writeback has been started up to this offset.
  uint64_t awaited_;  // Writeback has finished up to this offset.

  bool is_local_;
  bool sync_is_under_way_ = false;
  uint64_t synced_;  // The latest intermediate sync began at this offset.
  unsigned slow_syncs_in_a_row_ = 0;
};

}  // namespace cr::storage
