#include "restart/memory/inherited_memory.h"

#include <algorithm>

#include "restart/memory/carried_files.h"

namespace cr {
namespace {

// These flags are fixed when memory is mapped, so they must be the same throughout a region.
constexpr uint32_t kFlagsOfRegion = kGrowsDown | kNoReserve;
constexpr uint64_t kSpaceOfAFile = uint64_t{1} << 63;

uint64_t hash_of_file(const Mapping& mapping) {
  const Text path = mapping.name;
  return storage::simd_ops_for_this_cpu().hash(bytes_of(path).data(), path.size()).low ^
         mapping.inode << 8;
}

}  // namespace

InheritedMemory::InheritedMemory(const RestoreContext& restore_context, Vector<Range> subtrees)
    : restore_context_(restore_context), subtrees_(std::move(subtrees)) {
  Vector<Region> parts;
  const size_t count = restore_context.snapshot.processes.size();
  const bool can_share = count > 1;
  for (size_t i = 0; can_share && i < count; i++) {
    for (const Mapping& mapping : restore_context.snapshot.processes[i].mappings) {
      if (const auto place = place_of(mapping))
        parts.push_back({*place, {subtrees_[i].start, subtrees_[i].start}});
    }
  }
  std::ranges::sort(parts, {}, [](const Region& part) {
    return std::pair(part.place.space, part.place.addresses.start);
  });
  for (const Region& part : parts) {
    Region* const last = regions_.empty() ? nullptr : &regions_.back();
    if (last == nullptr || last->place.space != part.place.space ||
        last->place.addresses.end < part.place.addresses.start) {
      regions_.push_back(part);
      continue;
    }
    last->place.addresses.end = std::max(last->place.addresses.end, part.place.addresses.end);
    last->users = {std::min(last->users.start, part.users.start),
                   std::max(last->users.end, part.users.end)};
  }
  // `users` is empty if only one process has a part of the region.
  std::erase_if(regions_, [](const Region& region) { return region.users.empty(); });

  // A content may begin with a hole (Mapping::content_offset), for which destination_of() steps
  // back in the array of origins. So the array has room before the first region's origins.
  uint64_t pages = storage::kLargeBlockSize / kPageSize;
  for (Region& region : regions_)
    region.first_origin = std::exchange(pages, pages + region.place.addresses.size() / kPageSize);
  if (regions_.empty()) return;
  origins_ = Pages::map(pages * sizeof(PageOrigin), MAP_PRIVATE | MAP_NORESERVE).value_or({});
  if (origins_.size() == 0) regions_.clear();
}

// A library that this host lacks is unpacked from the image. The job's processes shared it through
// the page cache, perhaps at different addresses, so its place is given by file offsets.
std::optional<InheritedMemory::Place> InheritedMemory::place_of(const Mapping& mapping) const {
  if (mapping.content == kNoContent || mapping.has(kDroppable)) return std::nullopt;
  if (may_be_on_disk(mapping)) {
    if (is_known_unchanged(restore_context_, mapping) || mapping.offset >= kUserSpaceEnd)
      return std::nullopt;
    const uint64_t space = hash_of_file(mapping) & ~uint64_t{kFlagsOfRegion};
    return Place{kSpaceOfAFile | space | (mapping.flags & kFlagsOfRegion),
                 {mapping.offset, mapping.offset + mapping.range.size()}};
  }
  const bool is_copied =
      mapping.backing == Backing::kAnonymous || mapping.backing == Backing::kCarried;
  if (!is_copied || !mapping.may_share_pages) return std::nullopt;
  return Place{mapping.flags & kFlagsOfRegion, mapping.range};
}

InheritedMemory::Region* InheritedMemory::find(const Mapping& mapping, uint64_t& offset) {
  const std::optional<Place> place = regions_.empty() ? std::nullopt : place_of(mapping);
  if (!place) return nullptr;
  const auto region = std::ranges::partition_point(regions_, [&](const Region& r) {
    return std::pair(r.place.space, r.place.addresses.end) <=
           std::pair(place->space, place->addresses.start);
  });
  if (region == regions_.end() || region->place.space != place->space ||
      !region->place.addresses.contains(place->addresses))
    return nullptr;
  offset = place->addresses.start - region->place.addresses.start;
  return &*region;
}

PageOrigin* InheritedMemory::origins_at(const Region& region, uint64_t offset) const {
  return pointer_to<PageOrigin>(origins_.range().start) + region.first_origin + offset / kPageSize;
}

// A large region gets the job's own alignment within huge pages, so that mremap() can move those
// pages whole.
bool InheritedMemory::map(Region& region, const Mapping& mapping) {
  if (region.mapped_at != 0) return true;
  const Range wanted = region.place.addresses;
  const uint64_t slack = wanted.size() >= kHugePageSize ? kHugePageSize : 0;
  const int flags = MAP_PRIVATE | (mapping.has(kGrowsDown) ? MAP_GROWSDOWN : 0) |
                    (mapping.has(kNoReserve) ? MAP_NORESERVE : 0);
  Result<Pages> pages = Pages::map(wanted.size() + slack, flags);
  // Overcommit may refuse one large mapping that the job had obtained in several small pieces.
  if (!pages.ok()) pages = Pages::map(wanted.size() + slack, flags | MAP_NORESERVE);
  if (!pages.ok()) return false;
  const Range got = pages->release();
  region.mapped_at = got.start + (slack != 0 ? (wanted.start - got.start) % slack : 0);
  const Range used{region.mapped_at, region.mapped_at + wanted.size()};
  for (const Range rest : subtract(got, {&used, 1})) sys(SYS_munmap, rest.start, rest.size());
  mapped_.push_back(&region);
  return true;
}

Status InheritedMemory::load_for_child(size_t child) {
  if (child >= restore_context_.snapshot.processes.size()) return {};
  const Process& process = restore_context_.snapshot.processes[child];
  Vector<Destination> destinations;
  Vector<Range> parts_of_files;
  for (const Mapping& mapping : process.mappings) {
    uint64_t offset = 0;
    Region* const region = find(mapping, offset);
    if (region == nullptr) continue;
    // The child can do the loading itself if only its own descendants have a part.
    const Range family = subtrees_[child];
    if (family.contains(region->users.start) && family.contains(region->users.end)) continue;
    if (!map(*region, mapping)) continue;
    // A process can map one part of a file twice, and two threads must not load one page.
    if (may_be_on_disk(mapping)) {
      const Range part{region->mapped_at + offset,
                       region->mapped_at + offset + mapping.range.size()};
      if (std::ranges::any_of(parts_of_files, [&](Range other) { return other.overlaps(part); }))
        continue;
      parts_of_files.push_back(part);
    }
    Destination& destination = destinations.emplace_back(
        destination_of(mapping, process, region->mapped_at + offset, origins_at(*region, offset)));
    destination.updates_origins = true;
    destination.skipped_start = mapping.content_offset;
    if (!may_be_on_disk(mapping)) destination.skipped = mapping.exclusive;
  }
  return restore_context_.image.load(destinations);
}

void InheritedMemory::unmap_regions_unused_by(const Process& process) {
  Vector<Region*> own;
  for (const Mapping& mapping : process.mappings) {
    uint64_t offset = 0;
    if (Region* region = find(mapping, offset)) own.push_back(region);
  }
  std::ranges::sort(own);
  std::erase_if(mapped_, [&](Region* region) {
    if (std::ranges::binary_search(own, region)) return false;
    sys(SYS_munmap, std::exchange(region->mapped_at, 0), region->place.addresses.size());
    return true;
  });
}

PageOrigin* InheritedMemory::move_to(const Mapping& mapping, uint64_t address) {
  uint64_t offset = 0;
  const Region* const region = find(mapping, offset);
  if (region == nullptr || region->mapped_at == 0) return nullptr;
  // msync() only tests that the range is still mapped. It is not if the process maps one part of a
  // file twice, and has moved that part already.
  const uint64_t from = region->mapped_at + offset;
  const uint64_t size = mapping.range.size();
  if (sys(SYS_msync, from, size, MS_ASYNC) < 0 ||
      sys(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) < 0)
    return nullptr;
  return origins_at(*region, offset);
}

void InheritedMemory::unmap_regions() {
  for (const Region* region : mapped_)
    sys(SYS_munmap, region->mapped_at, region->place.addresses.size());
  mapped_.clear();
}

Destination destination_of(const Mapping& mapping, const Process& process, uint64_t address,
                           PageOrigin* origins) {
  const bool small_pages = mapping.has(kNoHugePages) || mapping.has(kGrowsDown) ||
                           mapping.backing == Backing::kFile ||
                           process.attributes.huge_pages_disabled;
  return {.content = mapping.content,
          .memory = pointer_to(address - mapping.content_offset),
          .may_use_huge_pages = !small_pages,
          .origins = origins != nullptr ? origins - mapping.content_offset / kPageSize : nullptr};
}

uint64_t unshared_size(const RestoreContext& restore_context, const Process& process) {
  uint64_t size = 0;
  for (const Mapping& mapping : process.mappings) {
    if (may_be_on_disk(mapping)) continue;
    if (!mapping.may_share_pages) size += restore_context.image.info(mapping.content).data_bytes;
    for (const Range run : mapping.exclusive) size += run.size();
  }
  return size;
}

}  // namespace cr
