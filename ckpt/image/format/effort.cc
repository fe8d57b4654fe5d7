#include "ckpt/image/format/effort.h"

#include "ckpt/base/range.h"

namespace cr::storage {
namespace {

constexpr int64_t kPeriod = 100 * kMillisecond;
// The page cache hides slow storage for a while, so one idle period proves nothing.
constexpr unsigned kIdlePeriodsToLowerEffort = 3;
// About the throughput of zstd's level 1 on one CPU, for a heap of small objects.
constexpr uint64_t kCompressedBytesPerMillisecond = 300 * kKiB;

}  // namespace

void EffortGauge::note_write(uint64_t bytes, int64_t start, int64_t end) {
  busy_ += end - start;
  bytes_ += bytes;
  if (end - period_start_ < kPeriod) return;
  adjust(end - period_start_);
  period_start_ = end;
  busy_ = 0;
  bytes_ = 0;
}

void EffortGauge::adjust(int64_t period) {
  const Effort now = effort_;
  idle_periods_ = busy_ < period / 4 ? idle_periods_ + 1 : 0;
  if (idle_periods_ == kIdlePeriodsToLowerEffort) {
    idle_periods_ = 0;
    if (now != Effort::kLow) effort_ = static_cast<Effort>(static_cast<int>(now) - 1);
  } else if (busy_ > period * 3 / 4 && now != Effort::kHighest) {
    // Do not raise the effort if storage, though always busy, is still faster than the compressor.
    const bool is_faster_than_zstd =
        bytes_ > cpus_ * kCompressedBytesPerMillisecond * (period / kMillisecond);
    if (!is_faster_than_zstd) effort_ = static_cast<Effort>(static_cast<int>(now) + 1);
  }
}

}  // namespace cr::storage
