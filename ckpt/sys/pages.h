// Pages, which owns an anonymous memory mapping.
#pragma once

#include <sys/mman.h>

#include "ckpt/base/range.h"
#include "ckpt/base/result.h"
#include "ckpt/sys/syscall.h"

namespace cr {

// Owns zero-filled anonymous memory: a stack, or a buffer so large that its allocation may fail.
class Pages {
 public:
  static Result<Pages> map(size_t size, int flags = MAP_PRIVATE, uint64_t hint = 0) {
    size = round_up(size, kPageSize);
    const long start =
        sys(SYS_mmap, hint, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    if (start < 0) return system_failure(start, "cannot get ", human_size(size), " to work in");
    return Pages(Range{static_cast<uint64_t>(start), start + size});
  }

  Pages() = default;
  explicit Pages(Range range) : range_(range) {}  // Takes over a mapping.
  Pages(Pages&& other) noexcept : range_(other.release()) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Pages() {
    if (!range_.empty()) sys(SYS_munmap, range_.start, range_.size());
  }

  Range range() const { return range_; }
  uint8_t* data() const { return pointer_to(range_.start); }
  size_t size() const { return range_.size(); }
  std::span<uint8_t> bytes() const { return {data(), size()}; }
  Range release() { return std::exchange(range_, {}); }

 private:
  Range range_;
};

// Maps zero-filled memory at `last_address`, or anywhere if that is taken, and stores the address
// there. Returns the address or a negative errno. Left to itself after a restart, the kernel picks
// a place far from the job's other mappings, where the memory needs page tables of its own.
inline long map_at_last_address(uint64_t& last_address, size_t size, int flags = 0) {
  const long start = sys(SYS_mmap, last_address, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start >= 0) last_address = start;
  return start;
}

// Turns each aligned huge page within `range` that holds at least one small page into a real huge
// page. This needs Linux 6.1, and leaves no flag on the mapping.
inline long collapse_to_huge_pages(Range range) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE
  const Range whole{round_up(range.start, kHugePageSize), round_down(range.end, kHugePageSize)};
  return whole.empty() ? 0 : sys(SYS_madvise, whole.start, whole.size(), kCollapse);
}

}  // namespace cr
