// Controls the arena, which is the allocator of the runtime. Arena memory is not part of the job:
// it is left out of images, and all of it is unmapped when a checkpoint ends. Nothing that outlives
// a checkpoint may point into the arena. There are two arenas: a helper process that shares the
// job's address space, such as the saver, allocates from the second. The job can then go on even if
// the helper runs out of memory or is killed.
#pragma once

#include "ckpt/base/range.h"

namespace cr {

// Maps at least `size` bytes in advance, so that allocations up to that total cannot fail. Returns
// false if the kernel refuses.
bool reserve_arena(size_t size);

// The address ranges of both arenas. No helper process may allocate during the call.
Vector<Range> arena_ranges();

// Unmaps both arenas.
void release_arena();

// Resets both arenas without unmapping them. This is for a resumed process, whose image did not
// contain their memory.
void forget_arena();

}  // namespace cr
