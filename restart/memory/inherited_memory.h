// Lets a job's processes share the pages again that they shared copy-on-write. Only fork() can make
// anonymous pages shared, so before a restorer forks a child, it loads the child's shared pages
// into its own memory. The child inherits them, and writes only to the pages in which it differs.
//
// Mappings of several processes that overlap in their addresses form a region, which is one mapping
// in the restorers. Each process finally moves its parts of the regions to its staging area.
#pragma once

#include "ckpt/state/kind/restore_context.h"
#include "ckpt/sys/pages.h"

namespace cr {

class InheritedMemory {
 public:
  // `subtrees[i]` is the range of the preorder numbers of process i and its descendants; see
  // number_subtrees() in fork_plan.h.
  InheritedMemory(const RestoreContext& restore_context, Vector<Range> subtrees);

  // Call this just before forking a restorer. `child` is its index in the fork plan, and may name a
  // temporary process, such as a founder.
  Status load_for_child(size_t child);
  // Unmaps the regions of which the process has no part.
  void unmap_regions_unused_by(const Process& process);

  // Moves the mapping's part of its region to `address`, and returns the origins of its pages.
  // Returns null if there is no such part. Call unmap_regions() before anything else is mapped.
  PageOrigin* move_to(const Mapping& mapping, uint64_t address);
  void unmap_regions();

 private:
  // Where a mapping lies for the purpose of sharing. Only mappings with the same `space` can share
  // pages. For ordinary memory, `space` holds the mapping's flags and `addresses` are its
  // addresses. For a library that is unpacked from the image, `space` also identifies the file, and
  // `addresses` are offsets in that file.
  struct Place {
    uint64_t space = 0;
    Range addresses;
  };
  struct Region {
    Place place;
    Range users;  // The lowest and highest preorder numbers of the processes that have a part.
    uint64_t first_origin = 0;  // The index of its first page in origins_.
    uint64_t mapped_at = 0;     // Its address in this restorer, or 0 if it is not mapped.
  };

  std::optional<Place> place_of(const Mapping& mapping) const;
  // Returns the mapping's region, and sets `offset` to the mapping's place within it.
  Region* find(const Mapping& mapping, uint64_t& offset);
  bool map(Region& region, const Mapping& mapping);
  PageOrigin* origins_at(const Region& region, uint64_t offset) const;

  const RestoreContext& restore_context_;
  Vector<Range> subtrees_;
  Vector<Region> regions_;  // Sorted by place.
  Vector<Region*> mapped_;
  Pages origins_;
};

// Where the mapping's content goes, if the mapping starts at `address`. `origins` is null for fresh
// memory, and otherwise belongs to the page at `address`.
Destination destination_of(const Mapping& mapping, const Process& process, uint64_t address,
                           PageOrigin* origins);

// The bytes of the process's memory that it shares with no other process, as far as the image says.
uint64_t unshared_size(const RestoreContext& restore_context, const Process& process);

}  // namespace cr
