// Records the files that the file actions of posix_spawn() create or truncate. The child opens them
// inside glibc, where no wrapper sees it, so the parent records them.
#pragma once

#include <spawn.h>

#include "ckpt/base/function_ref.h"

namespace cr {

// `spawn` returns 0 or an errno. The control signal must be blocked, and `actions` may be null.
int record_spawn_actions(const posix_spawn_file_actions_t* actions, FunctionRef<int()> spawn);

}  // namespace cr
