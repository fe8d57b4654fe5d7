// The step of restoring terminals that must happen before a session leader forks its children.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

// Gives a restarted session its controlling terminal. Other processes can only inherit a
// controlling terminal, so the session leader calls this right after setsid() and before it forks.
// The new pseudo-terminal's master stays open in the shared descriptor table, where the terminal
// kind finds it.
void take_controlling_terminal(const Snapshot& snapshot, const Process& session_leader);

}  // namespace cr
