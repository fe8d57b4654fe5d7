// The step of restoring terminals that must happen before a session leader forks its children.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

// Gives a restarted session its controlling terminal. Other processes can only inherit a
// controlling terminal, so the session leader calls this right after setsid() and before it forks.
// Returns the new pseudo-terminal's master, if there is one. That must be open in the process that
// restores the job's files, where the terminal kind finds it.
Fd take_controlling_terminal(const Snapshot& snapshot, const Process& session_leader);

}  // namespace cr
