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
  Fault append(ByteView bytes, uint64_t& position);

  Effort effort() const { return gauge_.effort(); }
  bool is_outrun() const { return race_.verdict() == DiskRace::kDiskWins; }

 private:
  long await_old_writeback();
  long copy_to_cache(ByteView bytes);
  std::optional<DiskRace::Lap> end_lap_if_due();
  long sync_on_the_way(DiskRace::Lap lap);

  int fd_;
  bool syncs_ranges_;
  uint64_t& end_;
  Mutex mutex_;
  uint64_t started_;  // Writeback has been asked for up to here,
  uint64_t awaited_;  // and has ended up to here.
  EffortGauge gauge_;

  bool is_local_;
  bool sync_is_under_way_ = false;
  uint64_t lap_position_;
  int64_t lap_start_;
  int64_t lap_copying_ = 0;
  DiskRace race_;
};

}  // namespace cr::storage
