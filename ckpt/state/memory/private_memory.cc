#include "ckpt/state/memory/private_memory.h"

#include <sys/mman.h>

#include "ckpt/proc/pagemap.h"
#include "ckpt/state/memory/address_space.h"

namespace cr {
namespace {

// Returns the pages that belong in the image, as offsets within the mapping.
Result<PrivatePages> pages_to_save(const Mapping& mapping, const MemorySource& source) {
  PrivatePages pages;
  if (mapping.backing == Backing::kCarried || mapping.backing == Backing::kVdso) {
    append_range(pages.data, {0, readable_size(mapping.range, source.memory)});
    return pages;
  }
  const bool private_pages = mapping.backing == Backing::kAnonymous ||
                             (mapping.backing == Backing::kFile && !mapping.shared);
  // The kernel may discard MAP_DROPPABLE memory at any time, so it need not be saved.
  if (!private_pages || mapping.has(kDroppable)) return pages;
  CR_ASSIGN(pages, find_private_pages(source.pagemap, mapping.range,
                                      {.maps_a_file = mapping.backing == Backing::kFile,
                                       .unpopulated = mapping.unpopulated}));
  for (Vector<Range>* runs : {&pages.data, &pages.guards}) {
    for (Range& run : *runs) run = {run.start - mapping.range.start, run.end - mapping.range.start};
  }
  return pages;
}

Vector<Range> without_scratch(const Vector<Range>& offsets, const Vector<Range>& scratch) {
  Vector<Range> whole_pages;
  for (Range range : scratch) {
    append_range(whole_pages, {round_up(range.start, kPageSize), round_down(range.end, kPageSize)});
  }
  Vector<Range> kept;
  for (Range run : offsets) {
    for (Range part : subtract(run, whole_pages)) kept.push_back(part);
  }
  return kept;
}

}  // namespace

Status add_private_memory(std::span<Mapping> mappings, const MemorySource& source,
                          ImageWriter& image) {
  for (Mapping& mapping : mappings) {
    CR_ASSIGN(PrivatePages pages, pages_to_save(mapping, source));
    mapping.guards = std::move(pages.guards);
    Vector<Range> offsets = std::move(pages.data);
    if (!mapping.scratch.empty()) offsets = without_scratch(offsets, mapping.scratch);
    if (offsets.empty()) continue;
    if (mapping.backing == Backing::kFile) mapping.changed = offsets;
    // Reading through /proc/PID/mem is slower than reading directly, but it can read protected
    // pages and it turns SIGBUS into an error.
    const bool direct = source.is_local && mapping.backing == Backing::kAnonymous &&
                        (mapping.protection & PROT_READ) != 0;
    mapping.content = image.add({.size = mapping.range.size(),
                                 .extents = std::move(offsets),
                                 .fd = direct ? -1 : source.memory,
                                 .base = mapping.range.start});
  }
  return {};
}

}  // namespace cr
