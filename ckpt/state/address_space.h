// Turns the kernel's list of the calling process's mappings into records.
#pragma once

#include "ckpt/state/mapping.h"
#include "ckpt/sys/proc_maps.h"

namespace cr {

// What the kernel cannot know.
struct AddressSpaceNotes {
  Vector<Range> not_the_jobs;  // The runtime's working memory.
  Vector<Range> scratch;       // From ckpt_exclude().
  // Anonymous memory that stands for a file or for another kernel's vDSO since the last restart.
  Vector<Mapping> stand_ins;
  Range journal;  // The mapped log. A restart reserves its addresses for the next one.
};

// The lists in `notes` are in order of address. `memory` is the process's /proc/PID/mem. Contents
// are not added yet.
Result<Vector<Mapping>> describe_mappings(std::span<const MapsEntry> entries,
                                          const AddressSpaceNotes& notes, int memory);

Result<MemoryBounds> capture_memory_bounds();

// How much of a file's mapping lies before the end of the file; the rest raises SIGBUS.
uint64_t readable_size(Range mapping, int memory);

// madvise() advice that smaps shows as a flag.
struct Advice {
  MappingFlag flag;
  int advice;
};
std::span<const Advice> advice_flags();

}  // namespace cr
