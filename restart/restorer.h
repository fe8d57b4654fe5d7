// Starts the restorer for a single process that resumes in place, with new ids. A job that keeps
// its ids does not come here; see resume_with_kept_ids() in resume.h. The best restorer is the
// job's own program, since /proc/self/exe is then right. The program is started with the runtime
// preloaded, and the runtime takes control before any of the program's code runs.
#pragma once

#include "ckpt/state/kind/restore_context.h"

namespace cr {

// Runs in the keeper, and returns the restorer's pid, which becomes the leader's. If the job's
// program cannot be used, the restorer is a fork of the caller.
Result<int> start_restorer(RestoreContext& restore_context);

// For the runtime at startup: whether this process was started as a restorer.
bool is_restorer(Environment environment);
// Resumes the job if this process is a restorer. Otherwise it returns.
void run_as_restorer(Environment environment);

}  // namespace cr
