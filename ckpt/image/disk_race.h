// Compares a disk with the page cache in front of it, from the syncs of a save that is under way.
#pragma once

#include <atomic>
#include <cstdint>

namespace cr::storage {

class DiskRace {
 public:
  enum Verdict : uint8_t {
    kOpen,
    kDiskWins,       // The cache only holds the save up.
    kDiskFarBehind,  // It is busy all the time, so a sync would only cost it seeks.
  };

  // The times that the same bytes took to get into the cache, and from there to safety. One thread
  // at a time may call it.
  void note_lap(int64_t copying, int64_t syncing) {
    const Verdict lap = syncing < copying / 2   ? kDiskWins
                        : syncing > copying * 8 ? kDiskFarBehind
                                                : kOpen;
    streak_ = lap == last_lap_ ? streak_ + 1 : 1;
    last_lap_ = lap;
    if (streak_ == kLapsToDecide && verdict_ == kOpen) verdict_ = lap;
  }

  Verdict verdict() const { return verdict_; }

 private:
  static constexpr unsigned kLapsToDecide = 3;

  Verdict last_lap_ = kOpen;
  unsigned streak_ = 0;
  std::atomic<Verdict> verdict_{kOpen};
};

}  // namespace cr::storage
