// The runtime's allocator. Its memory is no part of the job: it is left out of images and given
// back whole when a checkpoint ends, so nothing that outlives a checkpoint may point into it.
#pragma once

#include "ckpt/sys/range.h"

namespace cr {

// Maps at least `size` bytes ahead, so that small allocations cannot fail. False if refused.
bool reserve_arena(size_t size);

Vector<Range> arena_ranges();

// Unmaps everything.
void release_arena();

// After a restart: the memory is gone already.
void forget_arena();

}  // namespace cr
