// A checkpoint has to empty and refill the job's sockets, terminals and message queues to read
// them. This is a member's part in that; the saver's is in runtime/saver/queue_guard.h.
#pragma once

#include "runtime/stop/saver_protocol.h"

namespace cr {

// Carries out a kReplaceSocket message.
Status replace_own_socket(const Message& message);

// For a member that has lost the saver while the queues were changing. The job would find a gap in
// its data, so it must not take another step.
[[noreturn]] void end_job_with_lost_data();

}  // namespace cr
