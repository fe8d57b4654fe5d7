// The steps that turn processes into the job. All signals are blocked throughout.
#pragma once

#include "ckpt/state/restoration.h"

namespace cr {

// Precedes resume_in_place(), in the keeper if there is one: a checkpoint compares the job's
// namespaces with the keeper's.
void enter_namespaces_for_one_process(Restoration& restoration);

// For a process whose /proc/PID/exe cannot lead to its program again.
void warn_of_lost_program(const Process& process);

// The calling process becomes the job's only one. `keeper` is its parent, or 0 if it has no
// supervisor.
Error resume_in_place(Restoration& restoration, int keeper);

// In the init of new namespaces: forks the job's processes, and returns the leader's id once they
// run.
Result<int> resume_with_kept_ids(Restoration& restoration);

}  // namespace cr
