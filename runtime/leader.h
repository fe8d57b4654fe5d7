// The leader's side of a checkpoint. All signals must be blocked.
#pragma once

#include <ucontext.h>

#include <optional>

#include "runtime/protocol.h"

namespace cr {

// Makes a checkpoint if one is due and nothing stands in its way, and sets the timer for the next.
void serve_agenda(ucontext_t& frame);

// For a thread inside the API: one attempt, in the foreground. Nothing if it cannot begin yet.
std::optional<Outcome> serve_call(ucontext_t& frame, bool exit);

// For a new process, of which the writer is no child.
void forget_background_save();

}  // namespace cr
