// Notes whether the job uses robust or priority-inheritance mutexes. These pass their owner's
// cached thread id to the kernel, so they work after a restart only if the ids are kept. Once the
// ids have changed, a request for priority inheritance silently gives a mutex without it.
#pragma once

namespace cr {

// Whether the process has asked for a robust or a priority-inheritance mutex.
bool has_mutexes_that_need_ids();

}  // namespace cr
