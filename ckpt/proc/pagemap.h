// Uses /proc/PID/pagemap to find the pages that hold a process's private data, without touching
// them.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/base/result.h"

namespace cr {

inline constexpr int kInstallGuardAdvice = 102;  // MADV_GUARD_INSTALL

struct PrivatePages {
  // Anonymous pages, in memory or in swap. This excludes unmodified pages of a file, and addresses
  // that have no page yet.
  Vector<Range> data;
  Vector<Range> guards;  // Guard pages, from MADV_GUARD_INSTALL.
  // The part of `data` that may really be guard pages, which Linux 6.13 and 6.14 report as swapped.
  Vector<Range> swapped_or_guards;
};

// What the caller knows about a range, which can speed up the search.
struct PageSearchHints {
  bool maps_a_file = true;
  bool unpopulated = false;  // The range is known to have no pages.
};

// `pagemap` is a descriptor of the process's /proc/PID/pagemap.
Result<PrivatePages> find_private_pages(int pagemap, Range range, PageSearchHints hints);

// Moves each page of `swapped_or_guards` that cannot be read from `data` to `guards`. `memory` is
// the process's /proc/PID/mem.
void separate_guards(PrivatePages& pages, int memory);

// Returns the addresses within `ranges` whose pages no other process has mapped.
Result<Vector<Range>> find_exclusive_pages(int pagemap, std::span<const Range> ranges);

}  // namespace cr
