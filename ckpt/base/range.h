// Range, a half-open interval of addresses or offsets, with operations on sorted lists of ranges,
// and units of size.
#pragma once

#include <cstdint>

#include "ckpt/base/containers.h"
#include "ckpt/base/x86_64/machine.h"

namespace cr {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value - value % unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) {
  return round_down(value + unit - 1, unit);
}

constexpr uint64_t subtract_or_zero(uint64_t from, uint64_t amount) {
  return from > amount ? from - amount : 0;
}

// Addresses or offsets from `start` up to, but not including, `end`.
struct Range {
  uint64_t start = 0;
  uint64_t end = 0;

  constexpr uint64_t size() const { return end - start; }
  constexpr bool empty() const { return end <= start; }
  constexpr bool contains(uint64_t at) const { return start <= at && at < end; }
  constexpr bool contains(Range inner) const {
    return start <= inner.start && inner.start <= inner.end && inner.end <= end;
  }
  constexpr bool overlaps(Range other) const { return start < other.end && other.start < end; }
  constexpr bool page_aligned() const { return (start | end) % kPageSize == 0; }
  bool operator==(const Range&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "start", start);
    v(2, "end", end);
  }
};

// Appends `next`, which must not start before the last range, and merges the two if they touch.
void append_range(Vector<Range>& ranges, Range next);

// Sorts the ranges, and merges those that touch or overlap.
void normalize(Vector<Range>& ranges);

// subtract() returns the parts of `whole` outside `others`, and intersect() the parts inside.
// `others` must be normalized.
Vector<Range> subtract(Range whole, std::span<const Range> others);
Vector<Range> intersect(Range whole, std::span<const Range> others);

}  // namespace cr
