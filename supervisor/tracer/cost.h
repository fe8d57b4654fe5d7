// Tells the user when tracing slows the job so much that it may seem to hang.
#pragma once

#include <optional>

#include "ckpt/base/text.h"
#include "ckpt/sys/clock.h"

namespace cr {

class TracingCost {
 public:
  void note_call() { calls_++; }

  // Gives the warning once at most.
  std::optional<String> take_warning() {
    if (calls_ == 0 || has_warned_) return std::nullopt;
    const int64_t now = monotonic_now();
    if (counted_since_ == 0) counted_since_ = now;
    if (now - counted_since_ < kPeriod) return std::nullopt;
    const int64_t rate = calls_ / ((now - counted_since_) / kSecond);
    calls_ = counted_since_ = 0;
    has_warned_ = rate >= kCostlyRate;
    if (!has_warned_) return std::nullopt;
    return cat(
        "the job's traced programs make ", rate,
        " system calls a second, and each call waits for ckpt, so they may run many times "
        "slower. Have them use larger buffers, or link them dynamically; with --no-trace they "
        "run at full speed, but static programs cannot be saved");
  }

 private:
  static constexpr int64_t kPeriod = 10 * kSecond;
  static constexpr int64_t kCostlyRate = 5000;

  int64_t calls_ = 0;
  int64_t counted_since_ = 0;
  bool has_warned_ = false;
};

}  // namespace cr
