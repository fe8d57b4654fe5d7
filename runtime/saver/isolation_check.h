// Refuses a process that has set itself apart from the rest of the job in a way that a restart
// would undo. The measure is the keeper, which has what the job was given.
#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

// Without a keeper, the measure is what the first process had at the start of this run.
Result<Isolation> find_given_isolation(int keeper, const Inheritance& inherited);

// For a stopped member that has described itself. Also adds to its `losses`.
Status check_isolation(Process& process, const Isolation& given);

// For a process that has not joined the checkpoint, to name the reason if it is of this kind.
Status check_newcomer_isolation(int pid, int keeper);

}  // namespace cr
