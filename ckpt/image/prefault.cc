#include "ckpt/image/prefault.h"

#include "ckpt/sys/forced.h"
#include "ckpt/sys/syscall.h"

namespace cr::storage {
namespace {

constexpr int kPopulateWrite = 23;  // Since Linux 5.14.
constexpr int kCollapse = 25;       // Since Linux 6.1.

// Unlike MADV_HUGEPAGE, this leaves no flag on the mapping. It needs one page to be there.
bool make_huge_page(uint64_t address) {
  *pointer_to<volatile uint8_t>(address) = 0;
  return sys(SYS_madvise, address, kHugePageSize, kCollapse) == 0;
}

}  // namespace

void prefault(Range addresses, bool may_use_huge_pages) {
  if (addresses.size() <= kPageSize || forced("no-prefault")) return;
  if (may_use_huge_pages && addresses.size() == kHugePageSize &&
      addresses.start % kHugePageSize == 0 && make_huge_page(addresses.start)) {
    return;
  }
  const uint64_t start = round_down(addresses.start, kPageSize);
  sys(SYS_madvise, start, addresses.end - start, kPopulateWrite);
}

}  // namespace cr::storage
