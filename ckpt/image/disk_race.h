// Compares a disk with the page cache in front of it, from the syncs of a save that is under way.
#pragma once

#include <atomic>
#include <cstdint>

namespace cr::storage {

class DiskRace {
 public:
  enum Verdict : uint8_t {
    kOpen,
    kDiskWins,       // The cache holds the save up.
    kDiskFarBehind,  // It is busy all the time, so a sync would only cost it seeks.
  };

  // From the start of one sync to that of the next.
  struct Lap {
    int64_t length = 0;
    int64_t copying = 0;  // Into the cache.
    int64_t syncing = 0;  // What the disk then still had to do.
  };

  // One thread at a time may call it.
  void note(const Lap& lap) {
    const Verdict latest = judge(lap);
    streak_ = latest == previous_ ? streak_ + 1 : 1;
    previous_ = latest;
    if (streak_ == kLapsToDecide && verdict_ == kOpen) verdict_ = latest;
  }

  Verdict verdict() const { return verdict_; }

 private:
  static constexpr unsigned kLapsToDecide = 3;

  static Verdict judge(const Lap& lap) {
    if (lap.syncing > lap.copying * 8) return kDiskFarBehind;
    // Any disk keeps up with a save that spends its time compressing.
    const bool copying_matters = lap.copying > lap.length / 4;
    return copying_matters && lap.syncing < lap.copying / 2 ? kDiskWins : kOpen;
  }

  Verdict previous_ = kOpen;
  unsigned streak_ = 0;
  std::atomic<Verdict> verdict_{kOpen};
};

}  // namespace cr::storage
