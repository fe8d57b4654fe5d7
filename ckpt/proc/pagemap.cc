#include "ckpt/proc/pagemap.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

// The structures of the PAGEMAP_SCAN ioctl, which Linux has since 6.7.
struct ScanRequest {
  uint64_t size, flags, start, end, walk_end, found, found_capacity, most_pages;
  uint64_t inverted, all_of, any_of, reported;
};
struct ScanRegion {
  uint64_t start, end, categories;
};
static_assert(sizeof(ScanRequest) == 96 && sizeof(ScanRegion) == 24);

constexpr unsigned long kScan = _IOWR('f', 16, ScanRequest);
constexpr uint64_t kIsFile = 1 << 2, kIsPresent = 1 << 3, kIsSwapped = 1 << 4, kIsZeroPage = 1 << 5;
constexpr uint64_t kIsGuard = 1 << 8;  // Since Linux 6.15. A guard page also counts as swapped.

// The bits of an entry that is read from the pagemap file.
constexpr uint64_t kEntryExclusive = 1ULL << 56;
constexpr uint64_t kEntryGuard = 1ULL << 58, kEntryFile = 1ULL << 61;
constexpr uint64_t kEntrySwapped = 1ULL << 62, kEntryPresent = 1ULL << 63;

// Runs PAGEMAP_SCAN for the pages that are present or swapped, and in none of the `unwanted`
// categories. Returns nothing if the kernel lacks the ioctl or a category in `reported`.
std::optional<PrivatePages> scan(int pagemap, Range range, uint64_t unwanted, uint64_t reported) {
  PrivatePages pages;
  ScanRegion found[256];
  for (uint64_t next = range.start; next < range.end;) {
    ScanRequest request{.size = sizeof request,
                        .start = next,
                        .end = range.end,
                        .found = address_of(found),
                        .found_capacity = std::size(found),
                        .inverted = unwanted,
                        .all_of = unwanted,
                        .any_of = kIsPresent | kIsSwapped,
                        .reported = reported};
    const long count = sys_retry(SYS_ioctl, pagemap, kScan, &request);
    if (count < 0) return std::nullopt;
    for (const ScanRegion& region : std::span(found, count)) {
      append_range((region.categories & kIsGuard) != 0 ? pages.guards : pages.data,
                   {region.start, region.end});
      if ((region.categories & kIsSwapped) != 0)
        append_range(pages.swapped_or_guards, {region.start, region.end});
    }
    next = request.walk_end;
  }
  return pages;
}

// Calls `visit` with each page's addresses and its entry.
Status for_each_entry(int pagemap, Range range, FunctionRef<void(Range, uint64_t)> visit) {
  Vector<uint64_t> entries(std::min<uint64_t>(range.size() / kPageSize, 8192));
  for (uint64_t next = range.start; next < range.end;) {
    const size_t count = std::min<uint64_t>(entries.size(), (range.end - next) / kPageSize);
    const std::span bytes(reinterpret_cast<uint8_t*>(entries.data()), count * sizeof(uint64_t));
    CR_ASSIGN(const size_t got,
              read_at(pagemap, bytes, next / kPageSize * sizeof(uint64_t), "pagemap"));
    if (got != bytes.size()) return failure("a process of the job ended during the checkpoint");
    for (uint64_t entry : std::span(entries.data(), count)) {
      visit({next, next + kPageSize}, entry);
      next += kPageSize;
    }
  }
  return {};
}

Result<PrivatePages> read_entries(int pagemap, Range range) {
  PrivatePages pages;
  CR_TRY(for_each_entry(pagemap, range, [&](Range page, uint64_t entry) {
    if ((entry & (kEntryPresent | kEntrySwapped)) == 0 || (entry & kEntryFile) != 0) return;
    const bool is_guard = (entry & kEntryGuard) != 0 && !forced("no-guard-report");
    append_range(is_guard ? pages.guards : pages.data, page);
    if (!is_guard && (entry & kEntrySwapped) != 0) append_range(pages.swapped_or_guards, page);
  }));
  return pages;
}

}  // namespace

Result<PrivatePages> find_private_pages(int pagemap, Range range, PageSearchHints hints) {
  if (!forced("no-pagemap-scan")) {
    const uint64_t not_own = kIsZeroPage | (hints.maps_a_file ? kIsFile : 0);
    // A kernel that does not know kIsGuard rejects the request, so try again without that category.
    for (uint64_t reported : {kIsGuard, kIsSwapped}) {
      if (reported == kIsGuard && forced("no-guard-report")) continue;
      if (std::optional<PrivatePages> pages = scan(pagemap, range, not_own, reported))
        return std::move(*pages);
    }
  }
  // Without PAGEMAP_SCAN, reading the entries of a reserved terabyte takes seconds.
  if (hints.unpopulated && range.size() >= kGiB) return PrivatePages();
  return read_entries(pagemap, range);
}

void separate_guards(PrivatePages& pages, int memory) {
  // An empty range succeeds if the kernel knows the advice.
  if (pages.swapped_or_guards.empty() || sys(SYS_madvise, 0, 0, kInstallGuardAdvice) < 0) return;
  Vector<Range> guards;
  for (const Range run : pages.swapped_or_guards) {
    for (uint64_t page = run.start; page < run.end; page += kPageSize) {
      char byte = 0;
      if (sys(SYS_pread64, memory, &byte, 1, page) == -EIO)
        append_range(guards, {page, page + kPageSize});
    }
  }
  if (guards.empty()) return;
  Vector<Range> data;
  for (const Range run : pages.data) {
    for (const Range part : subtract(run, guards)) data.push_back(part);
  }
  pages.data = std::move(data);
  pages.guards.insert(pages.guards.end(), guards.begin(), guards.end());
  std::ranges::sort(pages.guards, {}, &Range::start);
}

Result<Vector<Range>> find_exclusive_pages(int pagemap, std::span<const Range> ranges) {
  Vector<Range> exclusive;
  for (const Range range : ranges) {
    CR_TRY(for_each_entry(pagemap, range, [&](Range page, uint64_t entry) {
      if ((entry & kEntryExclusive) != 0) append_range(exclusive, page);
    }));
  }
  return exclusive;
}

}  // namespace cr
