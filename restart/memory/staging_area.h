// The staging area: a range of addresses that is free in both the restorer's address space and the
// job's. The job's memory is unpacked there, and the loader runs there.
#pragma once

#include "ckpt/proc/maps.h"
#include "ckpt/state/memory/mapping.h"

namespace cr {

class StagingArea {
 public:
  static Result<StagingArea> find(std::span<const Mapping> job,
                                  std::span<const MapsEntry> restorer_maps);

  // Reserves addresses without mapping them. Memory that will move to `destination` gets the same
  // offset within a huge page, which lets mremap() move whole page tables.
  Range take(uint64_t size, uint64_t destination = 0);

  // Reserves addresses and maps zeroed, writable memory there.
  Result<Range> map(uint64_t size);

  Range used() const { return used_; }

 private:
  explicit StagingArea(uint64_t start) : used_{start, start} {}

  Range used_;
};

}  // namespace cr
