#include "ckpt/base/range.h"

#include <algorithm>

namespace cr {

void append_range(Vector<Range>& ranges, Range next) {
  if (next.empty()) return;
  if (!ranges.empty() && next.start <= ranges.back().end) {
    ranges.back().end = std::max(ranges.back().end, next.end);
  } else {
    ranges.push_back(next);
  }
}

void normalize(Vector<Range>& ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.start < b.start; });
  Vector<Range> joined;
  for (Range range : ranges) append_range(joined, range);
  ranges = std::move(joined);
}

Vector<Range> intersect(Range whole, std::span<const Range> others) {
  Vector<Range> parts;
  auto other = std::partition_point(others.begin(), others.end(),
                                    [&](Range range) { return range.end <= whole.start; });
  for (; other != others.end() && other->start < whole.end; ++other) {
    append_range(parts, {std::max(other->start, whole.start), std::min(other->end, whole.end)});
  }
  return parts;
}

Vector<Range> subtract(Range whole, std::span<const Range> others) {
  Vector<Range> parts;
  uint64_t next = whole.start;
  for (Range hole : intersect(whole, others)) {
    append_range(parts, {next, hole.start});
    next = hole.end;
  }
  append_range(parts, {next, whole.end});
  return parts;
}

}  // namespace cr
