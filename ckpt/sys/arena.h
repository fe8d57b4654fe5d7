// The runtime's allocator. Its memory is no part of the job: it is left out of images and given
// back whole when a checkpoint ends, so nothing that outlives a checkpoint may point into it.
#pragma once

#include "ckpt/sys/range.h"

namespace cr {

// Maps at least `size` bytes ahead, so that allocations up to that total cannot fail. False if
// refused. From here on a helper process that shares this memory allocates apart: whether it runs
// out or is killed, the caller can go on.
bool reserve_arena(size_t size);

// The helper's too, which must not be allocating.
Vector<Range> arena_ranges();

// Unmaps everything.
void release_arena();

// After a restart: the memory is gone already.
void forget_arena();

}  // namespace cr
