// The memory that the program has excluded from images.
#pragma once

#include "ckpt/sys/range.h"

namespace cr {

// Marks or unmarks `range`. False if there is no memory for the list.
bool set_scratch(Range range, bool is_scratch);

// Normalized. Only for a stopped process.
std::span<const Range> scratch_ranges();

void reset_scratch_after_fork();

}  // namespace cr
