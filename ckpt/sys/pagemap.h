// Finds the pages that hold something, without touching them.
#pragma once

#include "ckpt/sys/range.h"
#include "ckpt/sys/result.h"

namespace cr {

struct PrivatePages {
  // The process's own, whether in memory or in swap: not a file's, and not merely reserved.
  Vector<Range> data;
  Vector<Range> guards;  // From MADV_GUARD_INSTALL.
};

// What the caller knows of a range, which can make the search quicker.
struct PageSearchHints {
  bool maps_a_file = true;
  bool unpopulated = false;  // For certain.
};

// `pagemap` is the process's /proc/PID/pagemap.
Result<PrivatePages> find_private_pages(int pagemap, Range range, PageSearchHints hints);

}  // namespace cr
