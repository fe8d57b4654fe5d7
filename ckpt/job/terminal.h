// Saves and restores the job's changes to the controlling terminal of the command that started it.
// An eviction gives the terminal back in its original state, and a restart restores the job's modes
// and foreground process group. The caller must block all signals, or SIGTTOU would stop it.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// The terminal's modes, or nothing if the caller is not in the foreground.
Bytes foreground_terminal_modes();

// The next two functions are called by the supervisor, or by the leader if the job has no
// supervisor. take_terminal_back() makes the caller's group the foreground group if the present
// foreground group has no process left. With `restore_modes`, it also sets the modes that the
// terminal had at the start of the run.
TerminalChanges find_terminal_changes(const JobContext& context);
void take_terminal_back(const JobContext& context, bool restore_modes);

// Each resumed process calls this before it returns to the job. `saved_pid` is its id in the image.
void apply_terminal_changes(const JobContext& context, int saved_pid, bool is_leader);

}  // namespace cr
