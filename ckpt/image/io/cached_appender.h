// CachedAppender appends to an image through the page cache. It starts writeback as it goes, which
// keeps the disk busy and bounds the number of dirty pages.
#pragma once

#include "ckpt/image/format/effort.h"
#include "ckpt/image/io/disk_speed_probe.h"
#include "ckpt/image/io/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class CachedAppender {
 public:
  // `end` is the size of the file, and is kept up to date.
  CachedAppender(int fd, uint64_t& end, unsigned threads);

  // How many threads will be blocked in fdatasync() while about `bytes` are appended.
  static unsigned waiting_threads(int fd, uint64_t bytes);

  // Appends `bytes`, and sets `position` to their offset in the file.
  WorkerError append(ByteView bytes, uint64_t& position);

  Effort effort() const { return gauge_.effort(); }
  bool prefers_direct_io() const {
    return speed_probe_.conclusion() == DiskSpeedProbe::kDiskFaster;
  }

 private:
  long await_old_writeback();
  long copy_to_cache(ByteView bytes);
  std::optional<DiskSpeedProbe::Interval> end_interval_if_due();
  long run_intermediate_sync(DiskSpeedProbe::Interval interval);

  int fd_;
  bool syncs_ranges_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t started_;  // Writeback has been started up to this offset.
  uint64_t awaited_;  // Writeback has finished up to this offset.
  EffortGauge gauge_;

  bool is_local_;
  bool sync_is_under_way_ = false;
  uint64_t interval_position_;
  int64_t interval_start_;
  int64_t interval_copy_time_ = 0;
  DiskSpeedProbe speed_probe_;
};

}  // namespace cr::storage
