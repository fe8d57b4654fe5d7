#include "ckpt/image/read/prefault.h"

#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"

namespace cr::storage {
namespace {

constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, since Linux 5.14.
constexpr int kMaxFailures = 8;

// MADV_COLLAPSE ignores the host's setting for transparent huge pages, so ckpt checks the setting
// in order not to overrule the administrator.
bool host_allows_huge_pages() {
  const auto setting = read_file("/sys/kernel/mm/transparent_hugepage/enabled");
  return setting.ok() && Text(*setting).find("[never]") == Text::npos && !forced("no-huge-pages");
}

}  // namespace

Prefaulter::Prefaulter(uint64_t total_bytes)
    : enabled_(!forced("no-prefault")),
      failures_left_(total_bytes >= kHugePageSize && host_allows_huge_pages() ? kMaxFailures : 0) {}

// Uses MADV_COLLAPSE, which unlike MADV_HUGEPAGE leaves no flag on the mapping. It requires at
// least one page to be present.
bool Prefaulter::make_huge_page(uint64_t address) {
  if (failures_left_ <= 0) return false;
  sys(SYS_madvise, address, kPageSize, kPopulateWrite);
  const long result = collapse_to_huge_pages({address, address + kHugePageSize});
  if (result < 0 && result != -EAGAIN) failures_left_--;
  return result == 0;
}

// Populates one aligned huge page's worth of memory, in whichever way has lately been faster. A
// huge page is usually several times faster. But a hypervisor takes back a guest's large free
// blocks and must supply them again, while small pages come from fragments that the hypervisor has
// left alone. The faster way can thus change even during a restart, so the slower way is still
// tried now and then.
void Prefaulter::fill_huge_page_or_small_ones(uint64_t address) {
  constexpr unsigned kTrialInterval = 16;
  const bool is_trial = ++count_ % kTrialInterval == 0;
  // The job itself runs faster on huge pages, so they may cost a little more.
  const bool is_huge_faster = small_time_ == 0 || huge_time_ <= small_time_ + small_time_ / 4;
  const int64_t start = monotonic_now();
  const bool is_huge = is_huge_faster != is_trial && make_huge_page(address);
  if (!is_huge) sys(SYS_madvise, address, kHugePageSize, kPopulateWrite);
  const int64_t time = monotonic_now() - start;
  std::atomic<int64_t>& mean = is_huge ? huge_time_ : small_time_;
  mean = mean == 0 ? time : (3 * mean + time) / 4;
}

void Prefaulter::prefault(Range addresses, bool may_use_huge_pages) {
  if (addresses.size() <= kPageSize || !enabled_) return;
  if (may_use_huge_pages && addresses.size() == kHugePageSize &&
      addresses.start % kHugePageSize == 0) {
    return fill_huge_page_or_small_ones(addresses.start);
  }
  const uint64_t start = round_down(addresses.start, kPageSize);
  sys(SYS_madvise, start, addresses.end - start, kPopulateWrite);
}

}  // namespace cr::storage
