// Decides how hard `--compression auto` tries, from how well storage keeps up.
#pragma once

#include <atomic>

#include "ckpt/sys/clock.h"

namespace cr::storage {

enum class Effort : uint8_t {
  kLow,  // Only what compresses about as fast as it is copied.
  kNormal,
  kHigh,
  kHighest,
};

class EffortGauge {
 public:
  EffortGauge(unsigned cpus, int64_t now) : cpus_(cpus), period_start_(now) {}

  // Storage took `bytes` between these times. One thread at a time may call it.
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
