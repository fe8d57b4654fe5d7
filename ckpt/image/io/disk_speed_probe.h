// DiskSpeedProbe decides during a save whether direct I/O would be faster. It compares the time
// that the save spends copying into the page cache with the time that it spends in fdatasync().
#pragma once

#include <atomic>
#include <cstdint>

namespace cr::storage {

class DiskSpeedProbe {
 public:
  enum Conclusion : uint8_t {
    kUndecided,
    kDiskFaster,      // Copying into the page cache is the bottleneck.
    kDiskMuchSlower,  // The disk is always busy, so more syncs would only add seeks.
  };

  // The time from the start of one sync to the start of the next, in nanoseconds.
  struct Interval {
    int64_t length = 0;
    int64_t copying = 0;  // The time spent copying into the page cache.
    int64_t syncing = 0;  // The time that the sync at the end took.
  };

  // Records an interval. The conclusion is final once enough intervals in a row agree. Only one
  // thread at a time may call this.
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
