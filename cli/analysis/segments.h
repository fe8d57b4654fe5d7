// Groups the mappings of a saved process into segments, such as the heap, the stacks and each
// library, and adds up their sizes.
#pragma once

#include "cli/analysis/saved_job.h"

namespace cr {

struct Usage {
  uint64_t mapped = 0;    // Without address space that is only reserved.
  uint64_t resident = 0;  // In memory or in swap.
  // The memory that holds the job's own data. Unlike `resident`, it does not depend on how much of
  // a library or a mapped file happens to be paged in.
  uint64_t used = 0;
  uint64_t stored = 0;  // In the image.

  Usage& operator+=(const Usage& other);
};

Usage usage_of(const SavedJob& job, const Mapping& mapping);

struct Segment {
  // "heap", "stack", "data", "code", "library", "shared", "file" or "system". The heap is all that
  // an allocator may have taken: the brk area, and anonymous mappings of no other kind.
  Text kind;
  String name;  // The path of the mapped file, if there is one.
  Usage usage;
  Vector<const Mapping*> mappings;
};

// Largest first.
Result<Vector<Segment>> read_segments(const SavedJob& job, const Process& process);

Usage total_usage(const SavedJob& job, const Process& process);

}  // namespace cr
