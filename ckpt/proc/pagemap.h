// Uses /proc/PID/pagemap to find the pages that hold a process's private data, without touching
// them.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/base/result.h"

namespace cr {

struct PrivatePages {
  // Anonymous pages, in memory or in swap. This excludes unmodified pages of a file, and addresses
  // that have no page yet.
  Vector<Range> data;
  Vector<Range> guards;  // Guard pages, from MADV_GUARD_INSTALL.
};

// What the caller knows about a range, which can speed up the search.
struct PageSearchHints {
  bool maps_a_file = true;
  bool unpopulated = false;  // The range is known to have no pages.
};

// `pagemap` is a descriptor of the process's /proc/PID/pagemap.
Result<PrivatePages> find_private_pages(int pagemap, Range range, PageSearchHints hints);

// Returns the addresses within `ranges` whose pages no other process has mapped.
Result<Vector<Range>> find_exclusive_pages(int pagemap, std::span<const Range> ranges);

}  // namespace cr
