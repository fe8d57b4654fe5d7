// Sets up the helper processes that a checkpoint starts: the saver, the background writer and the
// memory forks. They signal their end with the control signal, so the job gets no SIGCHLD and its
// wait() does not see them.
#pragma once

#include "ckpt/state/memory/mapping.h"
#include "ckpt/sys/file.h"

namespace cr {

// Names the caller as a helper, and closes all of the job's descriptors but `kept`.
void become_helper(std::span<const int> kept);

// Forks a helper that has all of the caller's memory as it is now, even mappings with MADV_DONTFORK
// or MADV_WIPEONFORK. `flags` are added to those of clone(). Returns as fork() does, or a negated
// errno. It fails with ENOMEM if any of `mappings` is private hugetlb memory.
long fork_memory(std::span<const Mapping> mappings, unsigned long flags);

// The caller's /proc/PID/mem and pagemap.
struct MemoryHandles {
  Fd memory;
  Fd pagemap;
};
Result<MemoryHandles> open_own_memory();

}  // namespace cr
