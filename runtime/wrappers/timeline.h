// Time as a wait sees it: across a restart CLOCK_MONOTONIC may jump either way.
#pragma once

#include <sys/time.h>

#include <algorithm>
#include <atomic>

#include "ckpt/sys/clock.h"
#include "runtime/core/job.h"

namespace cr {

// Saturates, and takes microseconds beyond a second as select() does.
constexpr int64_t to_nanoseconds(timeval time) {
  constexpr int64_t kPerSecond = kSecond / kMicrosecond;
  const int64_t seconds = std::min(time.tv_sec, INT64_MAX / kSecond) + time.tv_usec / kPerSecond;
  return to_nanoseconds(timespec{seconds, time.tv_usec % kPerSecond * kMicrosecond});
}

// Repeats `read` until no restart has come between its steps.
template <class Read>
auto without_restart(Read read) {
  for (;;) {
    const uint32_t serial = resume_serial;
    const auto result = read();
    if (serial == resume_serial) return result;
  }
}

// CLOCK_MONOTONIC without its jumps.
int64_t steady_now();

// The sum of its jumps backwards, as a positive number.
int64_t monotonic_setback();

// What makes two clocks keep pace with CLOCK_MONOTONIC across restarts. No time namespace does:
// CLOCK_MONOTONIC_RAW is off by each host's own corrections, and times() counts the host's ticks.
int64_t raw_clock_offset();
int64_t tick_offset();

inline constexpr int64_t kTick =
    kSecond / 100;  // The unit of times(), which the kernel's ABI fixes.

void stop_timeline();
void resume_timeline();

// A timeout that began when this was made.
class Countdown {
 public:
  // Waits that never block or never time out are the frequent ones, and need not read the clock.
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
