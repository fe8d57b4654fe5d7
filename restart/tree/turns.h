// The keeper's side of a restart that keeps ids. Thousands of restorers cannot all work at once,
// since each takes memory while it works. So the keeper gives them turns.
#pragma once

#include "restart/tree/restore_barrier.h"

namespace cr {

// How many processes may have a turn at once if memory is not short.
size_t usual_turns_at_once();

// Gives each living process one turn, and returns when all have ended theirs. `meanwhile` runs once
// the last turn has been given.
Status give_turns(const Snapshot& snapshot, RestoreBarrier& barrier, size_t at_once,
                  FunctionRef<Status()> meanwhile);

// Opens the job's files, and sends each living process those that it needs. All of them together
// may be more than a descriptor table can hold. Every restorer has the other end of `channel`.
Status hand_out_open_files(const RestoreContext& restore_context, RestoreBarrier& barrier,
                           const Channel& channel);

// A process's own part in hand_out_open_files(). Returns its open files with their descriptors,
// sorted.
Result<Vector<std::pair<OpenFileId, int>>> take_open_files(const Process& process, size_t index,
                                                           RestoreBarrier& barrier,
                                                           const Channel& channel);

}  // namespace cr
