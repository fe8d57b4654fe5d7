#pragma once

namespace cr {

void reset_timer_threads_after_fork();

}  // namespace cr
