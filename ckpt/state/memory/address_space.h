// Describes the calling process's address space: turns /proc/self/smaps into Mapping records. This
// is also where it is decided which mapped files are carried in the image, and which mappings make
// a checkpoint fail.
#pragma once

#include "ckpt/proc/maps.h"
#include "ckpt/state/memory/mapping.h"

namespace cr {

// What the runtime knows about the address space that /proc does not show.
struct AddressSpaceNotes {
  Vector<Range> runtime_memory;  // The runtime's working memory, which is left out of the image.
  Vector<Range> scratch;         // The ranges that the job has passed to ckpt_exclude().
  // Mappings of a file, or of an earlier kernel's vDSO, that the last restart replaced with a copy
  // in anonymous memory. They are saved under their original names.
  Vector<Mapping> copied_mappings;
  // Where the journal's log is mapped. A restart reserves this range for the next log.
  Range journal;
};

// Returns the job's mappings without their contents; PrivateMemoryWriter adds those. `maps` is from
// read_maps(). The lists in `notes` must be sorted by address. `memory` is the process's
// /proc/PID/mem.
Result<Vector<Mapping>> describe_mappings(Text maps, const AddressSpaceNotes& notes, int memory);

Result<MemoryBounds> capture_memory_bounds();

// Returns how many bytes of a file mapping lie before the end of the file. Touching the rest raises
// SIGBUS. `memory` is the process's /proc/PID/mem.
uint64_t readable_size(Range mapping, int memory);

// A mapping flag that smaps shows, and the madvise() advice that sets it.
struct Advice {
  MappingFlag flag;
  int advice;
};
std::span<const Advice> advice_flags();

}  // namespace cr
