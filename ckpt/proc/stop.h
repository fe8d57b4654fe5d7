// Stops a process again with SIGSTOP, after a save or a restart, if it was stopped before the save.
// A checkpoint itself stops the job with the control signal.
#pragma once

namespace cr {

// Sends SIGSTOP, and returns once all threads have stopped or the process has ended. Gives up after
// a few seconds, since the process may be stuck in the kernel or be continued by a third party.
void stop_and_wait(int pid);

}  // namespace cr
