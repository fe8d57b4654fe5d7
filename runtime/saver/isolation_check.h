// Refuses a process that has given itself namespaces, a root directory or credentials that a
// restart would not restore. It is compared with the keeper, which still has what the job was
// started with.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

// Returns the keeper's isolation or, without a keeper, the leader's at the start of this run.
Result<Isolation> find_given_isolation(int keeper, const Inheritance& inherited);

// Checks a stopped member that has described itself. What needs only a warning is added to its
// `losses`.
Status check_isolation(Process& process, const Isolation& given);

// Checks a process that has failed to join the checkpoint, since its isolation may be the reason.
Status check_unstopped_isolation(int pid, int keeper);

}  // namespace cr
