// A process's side of a checkpoint that the saver directs.
#pragma once

#include "runtime/pause.h"

namespace cr {

// Answers the saver until its verdict. All threads are stopped. `on_job_stopped` runs once every
// process has stopped too, and may refuse the checkpoint.
Verdict serve_saver(const Channel& saver, Pause& pause, FunctionRef<Status()> on_job_stopped);

// For a process other than the leader, which the saver at `nonce` has asked to stop. If it cannot
// now, the saver asks again.
void join_checkpoint(ucontext_t& frame, uint64_t nonce);

// The nonce of a saver that was turned away by ckpt_disable(), once; or 0.
uint64_t take_deferred_join();
bool has_deferred_join();

}  // namespace cr
