#include "restart/memory/staging_area.h"

#include <sys/mman.h>

#include "ckpt/sys/syscall.h"

namespace cr {
namespace {

// Free addresses on each side: for the loader's stacks, and for the restorer's heap and mappings to
// grow into during the restart.
constexpr uint64_t kMargin = 256 * kGiB;

}  // namespace

Result<StagingArea> StagingArea::find(std::span<const Mapping> job,
                                      std::span<const MapsEntry> restorer_maps) {
  Vector<Range> taken;
  uint64_t needed = 0;
  for (const Mapping& mapping : job) {
    taken.push_back(mapping.range);
    needed += mapping.range.size() + (mapping.range.size() >= kHugePageSize ? kHugePageSize : 0);
  }
  for (const MapsEntry& entry : restorer_maps) taken.push_back(entry.range);
  normalize(taken);
  Range widest;
  for (Range gap : subtract({0, kUserSpaceEnd}, taken)) {
    if (gap.size() > widest.size()) widest = gap;
  }
  if (widest.size() < needed + 2 * kMargin) {
    return wrong_host("the job has reserved ", human_size(needed),
                      " of addresses, which leaves no room to restore them; have it reserve less");
  }
  return StagingArea(round_up(widest.start + (widest.size() - needed) / 2, kHugePageSize));
}

Range StagingArea::take(uint64_t size, uint64_t destination) {
  uint64_t start = used_.end;
  if (size >= kHugePageSize) start += (destination - start) % kHugePageSize;
  used_.end = start + round_up(size, kPageSize);
  return {start, used_.end};
}

Result<Range> StagingArea::map(uint64_t size) {
  const Range range{used_.end, used_.end + round_up(size, kPageSize)};
  used_.end = range.end;
  CR_TRY(check(sys(SYS_mmap, range.start, range.size(), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
               "cannot get memory for the restart"));
  return range;
}

}  // namespace cr
