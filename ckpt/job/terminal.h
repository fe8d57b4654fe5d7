// The controlling terminal of the command that started the job. The job borrows it: an eviction
// gives it back as it was, and a restart gives the job its modes and its foreground group again.
// All signals must be blocked, or SIGTTOU would stop the caller.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// Empty unless the caller is in the foreground.
Bytes foreground_terminal_modes();

// For the supervisor, or for a leader that has none.
TerminalChanges find_terminal_changes(const JobContext& context);
void take_terminal_back(const JobContext& context, bool restore_modes);

// For each resumed process, before it returns to the job. `saved_pid` is its id in the image.
void apply_terminal_changes(const JobContext& context, int saved_pid, bool is_leader);

}  // namespace cr
