// Checkpoints that the program calls for. They too go through the control signal, so that the
// calling thread has a frame like the others.
#pragma once

#include <ucontext.h>

#include "ckpt/job/request.h"
#include "ckpt/sys/function_ref.h"
#include "restart/handover.h"

namespace cr {

// Returns the API's result.
int call_for_checkpoint(bool exit);

// Before ckpt_disable(). Threads whose disabled stretches overlap would hold a checkpoint off for
// ever, so a new stretch waits for it: briefly, since this thread may hold a lock that the others
// need.
void let_waiting_checkpoint_through();

void reset_calls_after_fork();

// In the handler, for RequestKind::kCall and kAnswer.
void carry_out_call(ucontext_t& frame);
void note_answer(Reply reply);

// Runs `work` with the arena at hand and no checkpoint under way. Returns the API's result.
int with_run_state(FunctionRef<Status(RunState&)> work);

// Puts a changed state into effect. A process that has left its job, or a child of a linked program
// that wants an image of its own, becomes a leader by it.
Status lead_with(RunState& state);

}  // namespace cr
