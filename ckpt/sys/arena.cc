#include "ckpt/sys/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "ckpt/sys/futex.h"
#include "ckpt/sys/log.h"

namespace cr {
namespace {

constexpr size_t kSmallestBlock = 16;
constexpr size_t kSmallestRegion = 256 * kKiB;
constexpr size_t kWorthReturning = 256 * kKiB;

struct FreeBlock {
  FreeBlock* next;
};

// Regions are never unmapped one by one, so a list of mappings that was read a moment ago holds no
// arena memory that arena_ranges() does not cover.
struct Arena {
  Mutex mutex;
  Range regions[64];
  size_t region_count = 0;
  Range unused;
  FreeBlock* free_by_size_class[64] = {};
};

constinit Arena arena;

size_t size_class(size_t size) { return std::bit_width(std::max(size, kSmallestBlock) - 1); }

bool grow(size_t needed) {
  if (arena.unused.size() >= needed) return true;
  if (arena.region_count == std::size(arena.regions)) return false;
  const size_t size =
      std::max(round_up(needed, kPageSize), kSmallestRegion << arena.region_count / 2);
  const long start = sys(SYS_mmap, 0, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start < 0) return false;
  arena.unused = {static_cast<uint64_t>(start), start + size};
  arena.regions[arena.region_count++] = arena.unused;
  return true;
}

}  // namespace

void* allocate(size_t size) {
  const size_t index = size_class(size);
  const Locked locked(arena.mutex);
  if (FreeBlock* block = arena.free_by_size_class[index]) {
    arena.free_by_size_class[index] = block->next;
    return block;
  }
  const size_t rounded = size_t{1} << index;
  if (!grow(rounded)) die("out of memory; raise the memory limit (ulimit -v)");
  return pointer_to(std::exchange(arena.unused.start, arena.unused.start + rounded));
}

void deallocate(void* block, size_t size) {
  if (size >= kWorthReturning) {
    const uint64_t start = round_up(address_of(block) + sizeof(FreeBlock), kPageSize);
    sys(SYS_madvise, start, round_down(address_of(block) + size, kPageSize) - start, MADV_DONTNEED);
  }
  const Locked locked(arena.mutex);
  FreeBlock*& first = arena.free_by_size_class[size_class(size)];
  first = new (block) FreeBlock{first};
}

bool reserve_arena(size_t size) {
  const Locked locked(arena.mutex);
  return grow(size);
}

Vector<Range> arena_ranges() {
  Vector<Range> ranges;
  ranges.reserve(std::size(arena.regions));
  const Locked locked(arena.mutex);
  ranges.assign(arena.regions, arena.regions + arena.region_count);
  return ranges;
}

void release_arena() {
  for (Range region : std::span(arena.regions, arena.region_count)) {
    sys(SYS_munmap, region.start, region.size());
  }
  forget_arena();
}

void forget_arena() { new (&arena) Arena; }

}  // namespace cr
