// Compares a disk with the page cache in front of it, from the syncs of a save that is under way.
#pragma once

#include <atomic>
#include <cstdint>

namespace cr::storage {

class DiskSpeedProbe {
 public:
  enum Conclusion : uint8_t {
    kUndecided,
    kDiskFaster,      // The cache holds the save up.
    kDiskMuchSlower,  // It is busy all the time, so a sync would only cost it seeks.
  };

  // From the start of one sync to that of the next.
  struct Interval {
    int64_t length = 0;
    int64_t copying = 0;  // Into the cache.
    int64_t syncing = 0;  // What the disk then still had to do.
  };

  // One thread at a time may call it.
  void note(const Interval& interval) {
    const Conclusion latest = classify(interval);
    streak_ = latest == previous_ ? streak_ + 1 : 1;
    previous_ = latest;
    if (streak_ == kIntervalsToDecide && conclusion_ == kUndecided) conclusion_ = latest;
  }

  Conclusion conclusion() const { return conclusion_; }

 private:
  static constexpr unsigned kIntervalsToDecide = 3;

  static Conclusion classify(const Interval& interval) {
    if (interval.syncing > interval.copying * 8) return kDiskMuchSlower;
    // Any disk keeps up with a save that spends its time compressing.
    const bool copying_matters = interval.copying > interval.length / 4;
    return copying_matters && interval.syncing < interval.copying / 2 ? kDiskFaster : kUndecided;
  }

  Conclusion previous_ = kUndecided;
  unsigned streak_ = 0;
  std::atomic<Conclusion> conclusion_{kUndecided};
};

}  // namespace cr::storage
