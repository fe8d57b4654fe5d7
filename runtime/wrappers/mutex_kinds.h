#pragma once

namespace cr {

// Whether the process has asked for a robust or a priority-inheritance mutex.
bool has_mutexes_that_need_ids();

}  // namespace cr
