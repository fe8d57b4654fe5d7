// A member's part in saving a process that job control has stopped. The saver continues the process
// so that it can join the checkpoint, and stops it again before the job runs; a restart stops it
// too. These functions hide the continue and the second stop from the process and from its parent.
#pragma once

#include "runtime/stop/saver_protocol.h"

namespace cr {

bool is_job_control_message(uint32_t type);
Status handle_job_control_message(const Message& message);

// Discards the SIGCHLD and the wait() results that the saver's signals have caused. A parent calls
// it just before its threads run again, after a checkpoint or a restart.
void hide_repeated_stops();

// Stops this process if the saver had continued it, and has died before it could stop it again.
void stop_again_without_saver();

}  // namespace cr
