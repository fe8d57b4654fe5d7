#include "ckpt/sys/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "ckpt/sys/futex.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/process_local.h"

namespace cr {
namespace {

constexpr size_t kMinBlockSize = 16;
constexpr size_t kMinRegionSize = 256 * kKiB;
constexpr size_t kMinSizeToDiscard = 256 * kKiB;
constexpr size_t kMaxRegions = 64;

size_t size_class(size_t size) { return std::bit_width(std::max(size, kMinBlockSize) - 1); }

// A power-of-two allocator on top of a few large mappings, called regions. Regions are only
// unmapped all together, so regions() covers all arena memory in any recent reading of
// /proc/PID/maps.
class Arena {
 public:
  bool reserve(size_t size, uint64_t& last_address) {
    const LockGuard locked(mutex_);
    return grow(size, last_address);
  }

  void* allocate(size_t size) {
    const size_t index = size_class(size);
    const LockGuard locked(mutex_);
    if (FreeBlock* block = free_by_size_class_[index]) {
      free_by_size_class_[index] = block->next;
      return block;
    }
    const size_t rounded = size_t{1} << index;
    if (uint64_t anywhere = 0; !grow(rounded, anywhere)) return nullptr;
    return pointer_to(std::exchange(unused_.start, unused_.start + rounded));
  }

  void deallocate(void* block, size_t size) {
    const LockGuard locked(mutex_);
    FreeBlock*& first = free_by_size_class_[size_class(size)];
    first = new (block) FreeBlock{first};
  }

  // Gives the pages that hold only free blocks back to the kernel. The links of the free lists lie
  // in those pages, so the lists are emptied and their blocks are not used again. Blocks above
  // kMinSizeToDiscard were discarded when they were freed. Only the first 16 MiB of the first
  // region are searched, which is all that a process uses unless it is huge.
  void discard_free_pages() {
    const LockGuard locked(mutex_);
    if (region_count_ == 0) return;
    uint16_t free_bytes[4096] = {};
    const uint64_t start = regions_[0].start;
    const Range searched{start,
                         std::min(regions_[0].end, start + std::size(free_bytes) * kPageSize)};
    for (size_t index = 0; index <= size_class(kMinSizeToDiscard); index++) {
      for (FreeBlock* block = std::exchange(free_by_size_class_[index], nullptr); block != nullptr;
           block = block->next) {
        const uint64_t end = address_of(block) + (size_t{1} << index);
        for (uint64_t at = address_of(block); at < end && searched.contains(at);) {
          const uint64_t next = std::min(end, round_down(at, kPageSize) + kPageSize);
          free_bytes[(at - start) / kPageSize] += next - at;
          at = next;
        }
      }
    }
    const auto is_free = [](uint16_t bytes) { return bytes == kPageSize; };
    for (uint16_t* last = free_bytes; last != std::end(free_bytes);) {
      uint16_t* const first = std::find_if(last, std::end(free_bytes), is_free);
      last = std::find_if_not(first, std::end(free_bytes), is_free);
      if (first == last) continue;
      sys(SYS_madvise, start + (first - free_bytes) * kPageSize, (last - first) * kPageSize,
          MADV_DONTNEED);
    }
  }

  // Each region leaves the list before it is unmapped. Another thread may fork meanwhile, and its
  // child unmaps every region that is still listed. An address that had been unmapped already could
  // belong to the job by then.
  void unmap_regions() {
    while (region_count_ != 0) {
      const Range region = regions_[--region_count_];
      sys(SYS_munmap, region.start, region.size());
    }
  }

  std::span<const Range> regions() const { return {regions_, region_count_}; }

 private:
  struct FreeBlock {
    FreeBlock* next;
  };

  bool grow(size_t needed, uint64_t& last_address) {
    if (unused_.size() >= needed) return true;
    if (region_count_ == kMaxRegions) return false;
    const size_t size = std::max(round_up(needed, kPageSize), kMinRegionSize << region_count_ / 2);
    const long start = map_at_last_address(last_address, size, MAP_NORESERVE);
    if (start < 0) return false;
    unused_ = {static_cast<uint64_t>(start), start + size};
    regions_[region_count_] = unused_;
    region_count_++;
    return true;
  }

  Mutex mutex_;
  Range regions_[kMaxRegions];
  std::atomic<size_t> region_count_ = 0;
  Range unused_;
  FreeBlock* free_by_size_class_[64] = {};
};

CR_OFTEN_WRITTEN constinit ProcessLocal<Arena> arenas;
CR_OFTEN_WRITTEN uint64_t last_reserved_address = 0;

}  // namespace

void* allocate(size_t size) {
  void* block = arenas.get().allocate(size);
  if (block == nullptr) die("out of memory; raise the memory limit (ulimit -v)");
  return block;
}

void deallocate(void* block, size_t size) {
  // With -Os, GCC 12 can drop the null check that keeps an empty vector from making this call.
  if (block == nullptr) return;
  if (size >= kMinSizeToDiscard) {
    const uint64_t start = round_up(address_of(block), kPageSize);
    sys(SYS_madvise, start, round_down(address_of(block) + size, kPageSize) - start, MADV_DONTNEED);
  }
  arenas.get().deallocate(block, size);
}

void discard_free_memory() { arenas.get().discard_free_pages(); }

void pack_into_huge_pages() {
  for (const Range region : arenas.get().regions()) collapse_to_huge_pages(region);
}

bool reserve_arena(size_t size) { return arenas.get().reserve(size, last_reserved_address); }

Vector<Range> arena_ranges() {
  Vector<Range> ranges;
  ranges.reserve(2 * kMaxRegions);
  for (const Arena* arena : {&arenas.of_owner, &arenas.of_helper})
    ranges.insert(ranges.end(), arena->regions().begin(), arena->regions().end());
  return ranges;
}

void release_arena() {
  arenas.of_owner.unmap_regions();
  arenas.of_helper.unmap_regions();
  forget_arena();
}

void forget_arena() {
  new (&arenas) ProcessLocal<Arena>;
  memory_owner = 0;
}

}  // namespace cr
