// Puts the contents of a process's private mappings into the image.
#pragma once

#include "ckpt/image/writer.h"
#include "ckpt/state/mapping.h"

namespace cr {

// A stopped process, or a forked copy of one.
struct MemorySource {
  int pagemap = -1;
  int memory = -1;        // Its /proc/PID/mem.
  bool is_local = false;  // The caller has this very address space.
};

// Sets `content`, and `changed` and `guards` where they apply.
Status add_private_memory(std::span<Mapping> mappings, const MemorySource& source,
                          ImageWriter& image);

}  // namespace cr
