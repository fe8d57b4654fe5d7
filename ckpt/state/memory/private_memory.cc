#include "ckpt/state/memory/private_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <tuple>

#include "ckpt/proc/pagemap.h"
#include "ckpt/state/memory/address_space.h"

namespace cr {
namespace {

// Pages beyond the end of a file cannot be read, but neither can those of a file system that has
// failed, such as a container's after its FUSE server was killed.
Status check_file_ends_at(const Mapping& mapping, uint64_t readable) {
  if (mapping.deleted || mapping.backing != Backing::kCarried) return {};
  const Result<FileStatus> file = status_of(mapping.name);
  const bool ends = file.ok()
                        ? file->st_ino != mapping.inode ||
                              static_cast<uint64_t>(file->st_size) <= mapping.offset + readable
                        : file.error().code == ENOENT || file.error().code == EACCES;
  if (ends) return {};
  return failure("cannot read all of ", quote(mapping.name),
                 ", which the job has mapped; check that its file system still works");
}

// Returns the pages that belong in the image, as offsets within the mapping.
Result<PrivatePages> pages_to_save(const Mapping& mapping, const MemorySource& source) {
  PrivatePages pages;
  if (mapping.backing == Backing::kCarried || mapping.backing == Backing::kVdso) {
    const uint64_t size = readable_size(mapping.range, source.memory);
    if (size < mapping.range.size()) CR_TRY(check_file_ends_at(mapping, size));
    append_range(pages.data, {0, size});
    return pages;
  }
  const bool private_pages = mapping.backing == Backing::kAnonymous ||
                             (mapping.backing == Backing::kFile && !mapping.shared);
  // The kernel may discard MAP_DROPPABLE memory at any time, so it need not be saved.
  if (!private_pages || mapping.has(kDroppable)) return pages;
  CR_ASSIGN(pages, find_private_pages(source.pagemap, mapping.range,
                                      {.maps_a_file = mapping.backing == Backing::kFile,
                                       .unpopulated = mapping.unpopulated}));
  separate_guards(pages, source.memory);
  for (Vector<Range>* runs : {&pages.data, &pages.guards}) {
    for (Range& run : *runs) run = {run.start - mapping.range.start, run.end - mapping.range.start};
  }
  return pages;
}

Vector<Range> without_scratch(const Vector<Range>& offsets, std::span<const Range> scratch) {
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

auto part_of_file(const Mapping* mapping) {
  return std::tuple(mapping->inode, mapping->device, mapping->offset, mapping->range.size(),
                    Text(mapping->name));
}

}  // namespace

Status note_exclusive_pages(std::span<Mapping> mappings, FdRef pagemap) {
  for (Mapping& mapping : mappings) {
    const bool is_copied =
        mapping.backing == Backing::kAnonymous || mapping.backing == Backing::kCarried;
    if (!mapping.may_share_pages || !is_copied || mapping.is_page_cache) continue;
    CR_ASSIGN(const PrivatePages pages,
              find_private_pages(pagemap, mapping.range, {.unpopulated = mapping.unpopulated}));
    CR_ASSIGN(const Vector<Range> exclusive, find_exclusive_pages(pagemap, pages.data));
    for (const Range run : exclusive)
      mapping.exclusive.push_back({run.start - mapping.range.start, run.end - mapping.range.start});
  }
  return {};
}

Status PrivateMemoryWriter::add(std::span<Mapping> mappings, const MemorySource& source) {
  CR_ASSIGN(const int memory, image_.keep_open(source.memory));
  for (Mapping& mapping : mappings) {
    if (mapping.backing != Backing::kCarried || !mapping.is_page_cache || mapping.deleted ||
        !mapping.scratch.empty()) {
      CR_TRY(add_pages(mapping, source, memory));
      continue;
    }
    const auto same = std::ranges::lower_bound(carried_, part_of_file(&mapping), {}, part_of_file);
    if (same != carried_.end() && part_of_file(*same) == part_of_file(&mapping)) {
      mapping.content = (*same)->content;
    } else {
      carried_.insert(same, &mapping);
      CR_TRY(add_pages(mapping, source, memory));
    }
  }
  return {};
}

Status PrivateMemoryWriter::add_pages(Mapping& mapping, const MemorySource& source, int memory) {
  CR_ASSIGN(PrivatePages pages, pages_to_save(mapping, source));
  mapping.guards = std::move(pages.guards);
  Vector<Range> offsets = std::move(pages.data);
  if (!mapping.scratch.empty()) offsets = without_scratch(offsets, mapping.scratch);
  if (offsets.empty()) return {};
  if (mapping.backing == Backing::kFile) mapping.changed = offsets;
  const bool is_anonymous = mapping.backing == Backing::kAnonymous;
  const uint32_t hole = is_anonymous ? mapping.range.start % storage::kLargeBlockSize : 0;
  for (Range& run : offsets) run = {run.start + hole, run.end + hole};
  // Reading through /proc/PID/mem is slower than reading directly, but it can read protected
  // pages and it turns SIGBUS into an error.
  const bool direct = source.is_local && is_anonymous && (mapping.protection & PROT_READ) != 0;
  mapping.content_offset = hole;
  mapping.content = image_.add({.size = hole + mapping.range.size(),
                                .extents = std::move(offsets),
                                .fd = direct ? -1 : memory,
                                .base = mapping.range.start - hole});
  return image_.flush_if_crowded();
}

}  // namespace cr
