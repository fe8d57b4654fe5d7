// Measures the jumps that CLOCK_MONOTONIC makes, in either direction, across restarts, so that the
// wrappers can keep timeouts and other clocks steady.
#pragma once

#include <sys/time.h>

#include <algorithm>
#include <atomic>

#include "ckpt/sys/clock.h"
#include "runtime/wrappers/common/without_restart.h"

namespace cr {

// Saturates on overflow. Like select(), it accepts a tv_usec of more than a second.
constexpr int64_t to_nanoseconds(timeval time) {
  constexpr int64_t kPerSecond = kSecond / kMicrosecond;
  const int64_t seconds = std::min(time.tv_sec, INT64_MAX / kSecond) + time.tv_usec / kPerSecond;
  return to_nanoseconds(timespec{seconds, time.tv_usec % kPerSecond * kMicrosecond});
}

// CLOCK_MONOTONIC without its jumps.
int64_t steady_now();

// The sum of CLOCK_MONOTONIC's backward jumps, as a positive number.
int64_t monotonic_setback();

// Offsets that keep CLOCK_MONOTONIC_RAW and times() steady across restarts. A time namespace
// cannot: the raw clock differs by each host's own corrections, and times() counts the host's
// ticks. The first offset is in nanoseconds, and the second in units of kTick.
int64_t raw_clock_offset();
int64_t tick_offset();

// The unit of times(), which the kernel's ABI fixes.
inline constexpr int64_t kTick = kSecond / 100;

void note_clocks_at_stop();
void measure_clock_jumps();

// Tells how much is left of a timeout that began when this object was constructed.
class Countdown {
 public:
  // Pass false for a wait that never blocks or never times out. Those are the frequent waits, and
  // they then avoid reading the clock.
  explicit Countdown(bool needed) : start_(needed ? steady_now() : kNotStarted) {}

  int64_t left_of(int64_t timeout) const {
    if (start_ == kNotStarted) return timeout;
    return std::max<int64_t>(timeout - std::max<int64_t>(steady_now() - start_, 0), 0);
  }

 private:
  static constexpr int64_t kNotStarted = INT64_MIN;
  int64_t start_;
};

}  // namespace cr
