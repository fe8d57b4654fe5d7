// EffortGauge decides how hard `--compression auto` compresses. The effort rises while storage is
// the bottleneck, and falls while storage is mostly idle.
#pragma once

#include <atomic>

#include "ckpt/sys/clock.h"

namespace cr::storage {

enum class Effort : uint8_t {
  kLow,  // Compresses only data that compresses about as fast as it can be copied.
  kNormal,
  kHigh,
  kHighest,
};

class EffortGauge {
 public:
  EffortGauge(unsigned cpus, int64_t now) : cpus_(cpus), period_start_(now) {}

  // Records that a write of `bytes` lasted from `start` to `end`. Only one thread at a time may
  // call this.
  void note_write(uint64_t bytes, int64_t start, int64_t end);
  Effort effort() const { return effort_; }

 private:
  void adjust(int64_t period);

  unsigned cpus_;
  int64_t period_start_;
  int64_t busy_ = 0;
  uint64_t bytes_ = 0;
  unsigned idle_periods_ = 0;
  std::atomic<Effort> effort_{Effort::kLow};
};

}  // namespace cr::storage
