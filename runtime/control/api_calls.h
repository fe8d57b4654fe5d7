// The checkpoints that the program asks for with ckpt() and ckpt_and_exit(). They too go through
// the control signal, so that the calling thread has a signal frame like every other stopped
// thread.
#pragma once

#include <ucontext.h>

#include "ckpt/base/function_ref.h"
#include "ckpt/protocol/request.h"
#include "ckpt/state/snapshot/run_state.h"

namespace cr {

// Implements ckpt(), or ckpt_and_exit() if `exit` is set. Returns CKPT_SAVED, CKPT_RESUMED or
// CKPT_FAILED.
int call_for_checkpoint(bool exit);

// For a process that holds checkpoints back; see hold_checkpoints(). The second function returns
// as ckpt() does. The leader's call serves whatever is in the queue, an eviction too.
bool is_checkpoint_wanted();
int proceed_with_checkpoint();

// Runs at the start of ckpt_disable(). Threads that disable checkpoints for overlapping periods
// would block a checkpoint for ever, so this lets a waiting checkpoint go first. It waits only
// briefly, since this thread may hold a lock that the other threads need.
void yield_to_waiting_checkpoint();

// The control signal's handler calls these, for RequestKind::kCall and kAnswer.
void handle_api_call(ucontext_t& frame);
void note_leaders_answer(uint32_t masked_number, Reply reply);

// Runs `work` under the checkpoint lock, so that it may allocate. Returns 0 or CKPT_FAILED.
int with_run_state(FunctionRef<Status(RunState&)> work);

// Puts a changed state into effect, with this process as the leader. That makes a new job of a
// process that has outlived its job, or of a linked program's child that wants an image of its own.
// In a job that has a supervisor, it fails unless this process is the leader already.
Status become_leader(RunState& state);

}  // namespace cr
