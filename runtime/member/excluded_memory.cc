#include "runtime/member/excluded_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "ckpt/sys/futex.h"
#include "ckpt/sys/signals.h"
#include "runtime/core/job.h"

namespace cr {
namespace {

// The list is part of the job, so it cannot live in the arena.
CR_CLEARED_IN_CHILD Mutex mutex;
Range* ranges = nullptr;
size_t count = 0;
size_t capacity = 0;

bool make_room_for_one_more() {
  if (count < capacity) return true;
  const size_t size = std::max(kPageSize, 2 * capacity * sizeof(Range));
  const long larger =
      sys(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (larger < 0) return false;
  std::copy_n(ranges, count, pointer_to<Range>(larger));
  if (ranges != nullptr) sys(SYS_munmap, ranges, capacity * sizeof(Range));
  ranges = pointer_to<Range>(larger);
  capacity = size / sizeof(Range);
  return true;
}

}  // namespace

bool set_excluded(Range range, bool is_excluded) {
  if (range.empty()) return true;
  const SignalsBlocked blocked;  // So that no checkpoint finds the list half changed.
  const LockGuard locked(mutex);
  if (!make_room_for_one_more()) return false;
  Range* const end = ranges + count;
  Range* const first =
      std::partition_point(ranges, end, [&](Range r) { return r.end < range.start; });
  Range* const last =
      std::partition_point(first, end, [&](Range r) { return r.start <= range.end; });
  Range touched = range;
  if (first != last)
    touched = {std::min(range.start, first->start), std::max(range.end, last[-1].end)};

  Range replacement[2];
  size_t pieces = 0;
  if (is_excluded) replacement[pieces++] = touched;
  if (!is_excluded && touched.start < range.start)
    replacement[pieces++] = {touched.start, range.start};
  if (!is_excluded && range.end < touched.end) replacement[pieces++] = {range.end, touched.end};
  std::memmove(first + pieces, last, (end - last) * sizeof(Range));
  std::copy_n(replacement, pieces, first);
  count += pieces - (last - first);
  return true;
}

std::span<const Range> excluded_ranges() { return {ranges, count}; }

}  // namespace cr
