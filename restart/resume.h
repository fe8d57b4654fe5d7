// The steps that turn processes into the job. All signals are blocked throughout.
#pragma once

#include "ckpt/state/restoration.h"

namespace cr {

// The calling process becomes the job's only one. `keeper` is its parent, or 0 if it has no
// supervisor.
Error resume_in_place(Restoration& restoration, int keeper);

// In the init of new namespaces: forks the job's processes, and returns the leader's id once they
// run.
Result<int> resume_with_kept_ids(Restoration& restoration);

}  // namespace cr
