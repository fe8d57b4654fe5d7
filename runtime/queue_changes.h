// A member's part in the changes that a checkpoint makes to the job's queues. The saver's part is
// in saver/guard.h.
#pragma once

#include "runtime/protocol.h"

namespace cr {

// Carries out a kReplaceSocket message.
Status replace_own_socket(const Message& message);

// For a member that has lost the saver while the queues were changing. The job would find a gap in
// its data, so it must not take another step.
[[noreturn]] void end_job_with_lost_data();

}  // namespace cr
