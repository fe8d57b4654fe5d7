// Stops another process with SIGSTOP.
#pragma once

namespace cr {

// Sends SIGSTOP, and returns once all threads have stopped or the process has ended. Gives up after
// a few seconds, since the process may be stuck in the kernel or be continued by a third party.
void stop_and_wait(int pid);

}  // namespace cr
