// The memory that the program has excluded from images with ckpt_exclude().
#pragma once

#include "ckpt/base/range.h"

namespace cr {

// Marks or unmarks `range`. False if there is no memory for the list.
bool set_excluded(Range range, bool is_excluded);

// The ranges are sorted and disjoint. The process must be stopped.
std::span<const Range> excluded_ranges();

}  // namespace cr
