// Saving a process that job control has stopped. The saver continues the process so that it can
// join the checkpoint, and stops it again before the job runs; a restart stops it too. These
// functions keep both changes from the process and from its parent.
#pragma once

#include "runtime/protocol.h"

namespace cr {

bool is_job_control_step(uint32_t type);
Status take_job_control_step(const Message& message);

// For a parent whose threads are about to run again, after a checkpoint or a restart.
void hide_repeated_stops();

// For a member that has lost the saver, which would have stopped it.
void stop_again_without_saver();

}  // namespace cr
