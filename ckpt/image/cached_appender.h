// Appends through the page cache, and keeps the disk busy meanwhile.
#pragma once

#include "ckpt/image/disk_race.h"
#include "ckpt/image/effort.h"
#include "ckpt/image/workers.h"
#include "ckpt/sys/futex.h"

namespace cr::storage {

class CachedAppender {
 public:
  // `end` follows the file's end.
  CachedAppender(int fd, uint64_t& end, unsigned threads);

  // Of the threads that append about `bytes`, so many wait for a sync.
  static unsigned waiting_threads(int fd, uint64_t bytes);

  // Tells where the bytes went.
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
  uint64_t started_;  // Writeback has been asked for up to here,
  uint64_t awaited_;  // and has ended up to here.
  EffortGauge gauge_;

  bool is_local_;
  bool sync_is_under_way_ = false;
  uint64_t interval_position_;
  int64_t interval_start_;
  int64_t interval_copy_time_ = 0;
  DiskSpeedProbe speed_probe_;
};

}  // namespace cr::storage
