// Reads and parses /proc/PID/maps and /proc/PID/smaps.
#pragma once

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

  // From smaps only.
  uint64_t resident = 0;  // Includes hugetlb pages, which smaps lists separately.
  uint64_t anonymous = 0;
  uint64_t swapped = 0;
  uint64_t protection_key = 0;
  Text vm_flags;

  bool has_flag(Text two_letters) const;
};

Result<Vector<MapsEntry>> parse_maps(Text text);

// Reads a maps or smaps file, and keeps only the lines that parse_maps() uses, because smaps takes
// a kilobyte for each mapping.
Result<String> read_maps(const String& path);

}  // namespace cr
