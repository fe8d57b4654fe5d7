// The steps that turn new processes into the job, in two variants: a single process that resumes in
// place with new ids, and a job of one or more processes that keeps its ids. All signals are
// blocked throughout.
#pragma once

#include "ckpt/state/kind/restore_context.h"

namespace cr {

// Enters a time namespace if one is needed. Call this before resume_in_place(), and in the keeper
// if there is one, because a checkpoint compares the job's namespaces with the keeper's.
void enter_namespaces_for_one_process(RestoreContext& restore_context);

// Warns that the process's /proc/PID/exe cannot be made to lead to its program.
void warn_of_lost_program(const Process& process);

// Turns the calling process into the job's only process, and returns only on failure. `keeper` is
// the caller's parent, or 0 if the job has no supervisor.
Error resume_in_place(RestoreContext& restore_context, int keeper);

// Runs in the keeper, which is the init of new namespaces. Forks and restores the job's processes,
// and returns the leader's id once they run.
Result<int> resume_with_kept_ids(RestoreContext& restore_context);

}  // namespace cr
