// Finds the pages that hold something, without touching them.
#pragma once

#include "ckpt/sys/range.h"
#include "ckpt/sys/result.h"

namespace cr {

// The pages in `range` that are the process's own, whether in memory or in swap: not a file's, and
// not merely reserved. `pagemap` is its /proc/PID/pagemap. The search is quicker if it
// need not look for a file's pages.
Result<Vector<Range>> find_private_pages(int pagemap, Range range, bool maps_a_file);

}  // namespace cr
