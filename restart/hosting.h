// A job that resumes in place is best hosted by its own program, which keeps /proc/self/exe right.
// The program is started with the runtime preloaded, and the runtime takes over before any of its
// code runs.
#pragma once

#include "ckpt/state/restoration.h"

namespace cr {

// In the keeper: returns the leader's id. If the program cannot host the restart, a fork of the
// caller does.
Result<int> start_host(Restoration& restoration);

// In the runtime: whether this process was started to resume a job.
bool is_host(Environment environment);
// Resumes the job if so, and otherwise returns.
void serve_as_host(Environment environment);

}  // namespace cr
