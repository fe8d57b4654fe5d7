#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

// A controlling terminal is only ever inherited. So a session's leader calls this right after
// setsid(), before it forks, and leaves the new pseudo-terminal in the shared descriptor table.
void take_controlling_terminal(const Snapshot& snapshot, const Process& leader);

}  // namespace cr
