// Creates a job's processes and threads again with their old ids, parents, sessions and process
// groups.
#pragma once

#include "restart/memory/inherited_memory.h"
#include "restart/tree/old_ids.h"
#include "restart/tree/restore_barrier.h"

namespace cr {

// Carries descriptors. The keeper uses the first end, and the restorers share the second.
using FileChannel = std::pair<Channel, Channel>;

// Returns null in the keeper. In each living process it returns that process's record, once the
// whole tree exists. Processes that were saved as zombies exit with their old status. The process's
// other threads are in `threads`.
Result<const Process*> fork_process_tree(const Snapshot& snapshot,
                                         std::span<const PlannedFork> plan, RestoreBarrier& barrier,
                                         InheritedMemory& memory, OldIds& ids,
                                         ParkedThreads& threads, const FileChannel& files);

// A session's leader makes its own controlling terminal, and sends the master to the keeper. The
// keeper calls this once every process is in its group.
Status receive_terminals(const FileChannel& files);

// Reaps the keeper's temporary children that refounded sessions. Call it once the whole tree
// exists.
void reap_session_founders(std::span<const PlannedFork> plan);

// Stops the processes that were stopped by job control when saved. The keeper calls this before any
// process runs and could send a SIGCONT.
void stop_saved_as_stopped(const Snapshot& snapshot);

// For a process that resumes in place: makes it a session or group leader again if it was one.
void restore_leadership(const Process& process);

}  // namespace cr
