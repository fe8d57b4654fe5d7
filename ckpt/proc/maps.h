// Reads and parses /proc/PID/maps and /proc/PID/smaps.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/base/range.h"
#include "ckpt/base/result.h"

namespace cr {

// One mapping. Its Text members point into the text that was parsed.
struct MapsEntry {
  Range range;
  uint32_t protection = 0;  // PROT_ bits.
  bool shared = false;
  uint64_t offset = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  Text name;  // As the kernel prints it: a newline is "\012", and " (deleted)" may follow.

  // From smaps only. The sizes are in bytes.
  uint64_t resident = 0;  // Includes hugetlb pages, which smaps lists separately.
  uint64_t anonymous = 0;
  // The resident bytes that another mapping, usually of another process, maps too.
  uint64_t shared_pages = 0;
  uint64_t swapped = 0;
  uint64_t protection_key = 0;
  Text vm_flags;

  bool has_flag(Text two_letters) const;
};

Status for_each_maps_entry(Text text, FunctionRef<Status(const MapsEntry&)> visit);
Result<Vector<MapsEntry>> parse_maps(Text text);

// The number of lines in a maps file, which is read without keeping it.
size_t count_mappings(const String& path);

// Reads a maps or smaps file, and keeps only the words that parse_maps() uses, because smaps takes
// a kilobyte for each mapping.
Result<String> read_maps(const String& path);

}  // namespace cr
