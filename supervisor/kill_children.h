// Kills what is left of a job. The caller is a subreaper or the init of a pid namespace.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/base/result.h"

namespace cr {

// Kills each chosen child with all its descendants, and returns once they are gone. It skips a
// child that the caller may not signal, such as one that has changed its user.
void kill_children(FunctionRef<bool(int pid)> is_chosen);

// For a process that is no child of the caller. This does not wait.
void kill_tree(int root);

}  // namespace cr
