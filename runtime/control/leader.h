// The leader's side of a checkpoint. It carries out what the CheckpointStateMachine decides: it
// stops its own threads, starts the saver, and then runs on or exits. All signals must be blocked.
#pragma once

#include <ucontext.h>

#include <optional>

#include "ckpt/requests/state_machine.h"

namespace cr {

// Makes one attempt if a request is due and nothing forbids it, and sets the timer for the next.
// `frame` is the signal frame of the calling thread.
void serve_requests(ucontext_t& frame);

// Makes one attempt, in the foreground, for a thread that has called the API. With `exit`, the
// checkpoint is an eviction. Returns nullopt if the attempt cannot begin yet.
std::optional<Outcome> serve_api_call(ucontext_t& frame, bool exit);

}  // namespace cr
