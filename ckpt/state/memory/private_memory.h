// Puts the contents of a process's private mappings into the image.
#pragma once

#include "ckpt/image/write/writer.h"
#include "ckpt/state/memory/mapping.h"

namespace cr {

// Where memory is read from: a stopped process, or its memory fork.
struct MemorySource {
  FdRef pagemap;
  FdRef memory;           // The process's /proc/PID/mem.
  bool is_local = false;  // The caller runs in this address space and can read it directly.
};

// Sets `exclusive` in each mapping. This must precede any memory fork, which shares every page.
Status note_exclusive_pages(std::span<Mapping> mappings, FdRef pagemap);

// Adds the pages of one process after another to an image.
class PrivateMemoryWriter {
 public:
  explicit PrivateMemoryWriter(ImageWriter& image) : image_(image) {}

  // Sets each mapping's `content`, `changed` and `guards`. The mappings must outlive this object,
  // which compares later mappings with them.
  Status add(std::span<Mapping> mappings, const MemorySource& source);

 private:
  Status add_pages(Mapping& mapping, const MemorySource& source, int memory);

  ImageWriter& image_;
  // The parts of files that are in the image already, sorted. Most processes map the same
  // libraries, which are thus read only once.
  Vector<const Mapping*> carried_;
};

}  // namespace cr
