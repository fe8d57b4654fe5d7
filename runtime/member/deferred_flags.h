// Shortens the pause of a background save. The kernel walks every page to fill in /proc/PID/smaps,
// which for a large process takes almost as long as the fork that follows. So the leader reads only
// /proc/PID/maps, and the background writer reads the mappings' flags from its own copy of the
// memory once the job runs again.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/state/memory/address_space.h"

namespace cr {

class DeferredFlags {
 public:
  // Lists the calling process's mappings without their flags. Returns nullopt if the process is
  // small, or if the flags are needed while it is stopped. `notes` is called after the kernel's
  // list has been read. `memory` is the process's /proc/PID/mem.
  std::optional<Vector<Mapping>> list_without_flags(FunctionRef<AddressSpaceNotes()> notes,
                                                    int memory);

  bool is_in_use() const { return resident_ != 0; }
  // The leader's resident anonymous memory in bytes, or 0 if the flags are not deferred.
  uint64_t resident() const { return resident_; }

  // Adds the flags to `mappings`, in a process that shares or has forked the leader's memory.
  // Returns false if the fork lacks some memory, because of MADV_DONTFORK or MADV_WIPEONFORK. The
  // save must then be repeated with the flags read during the pause.
  Result<bool> complete(Vector<Mapping>& mappings, int memory, bool is_forked);

 private:
  AddressSpaceNotes notes_;
  uint64_t resident_ = 0;
};

// Whether the calling memory fork has all of `mappings`. It must ask before it maps anything
// itself.
bool are_all_mapped(std::span<const Mapping> mappings);

}  // namespace cr
