// A stretch of addresses that is free in both the host's layout and the job's. Memory is staged
// there, and the loader runs there.
#pragma once

#include "ckpt/state/mapping.h"
#include "ckpt/sys/proc_maps.h"

namespace cr {

class Window {
 public:
  static Result<Window> find(std::span<const Mapping> job, std::span<const MapsEntry> host);

  // Only sets the addresses aside. Memory that is to move to `destination` gets the same place
  // within a huge page, which lets mremap() move whole page tables.
  Range take(uint64_t size, uint64_t destination = 0);

  // Sets them aside and maps zeros there.
  Result<Range> map(uint64_t size);

  Range used() const { return used_; }

 private:
  explicit Window(uint64_t start) : used_{start, start} {}

  Range used_;
};

}  // namespace cr
