// The kernel walks every page to fill in smaps, which for a large process takes almost as long as
// the fork that follows. So before a save in the background the leader only skims its list of
// mappings, and the writer learns their flags from its own copy once the job runs again.
#pragma once

#include "ckpt/state/address_space.h"
#include "ckpt/sys/function_ref.h"

namespace cr {

class Skim {
 public:
  // The calling process's mappings without their flags. Nothing if it is small, or if the flags are
  // needed while it is stopped. `notes` is asked after the kernel.
  std::optional<Vector<Mapping>> take(FunctionRef<AddressSpaceNotes()> notes, int memory);

  bool was_taken() const { return resident_ != 0; }
  uint64_t resident() const { return resident_; }

  // In a process with that memory. False if it is a forked copy, and the job keeps some memory from
  // its children: the save must then be made again without skimming.
  Result<bool> complete(Vector<Mapping>& mappings, int memory, bool is_forked);

 private:
  AddressSpaceNotes notes_;
  uint64_t resident_ = 0;
};

// Whether a forked copy has them all. It must ask before it maps anything itself.
bool are_all_mapped(std::span<const Mapping> mappings);

}  // namespace cr
