// Puts the contents of a process's private mappings into the image.
#pragma once

#include "ckpt/image/write/writer.h"
#include "ckpt/state/memory/mapping.h"

namespace cr {

// Where memory is read from: a stopped process, or its memory fork.
struct MemorySource {
  int pagemap = -1;
  int memory = -1;        // The process's /proc/PID/mem.
  bool is_local = false;  // The caller runs in this address space and can read it directly.
};

// Adds each mapping's pages to `image`, and sets its `content`, `changed` and `guards`.
Status add_private_memory(std::span<Mapping> mappings, const MemorySource& source,
                          ImageWriter& image);

}  // namespace cr
