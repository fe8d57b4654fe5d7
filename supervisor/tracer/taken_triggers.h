// A program that blocks a trigger can still take it, by sigwait() or from a signalfd. The tracer
// sees that only in the call's result.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/signals.h"
#include "supervisor/tracer/x86_64/registers.h"

namespace cr {

// For a thread at the end of a call. Takes each of `triggers` for which `divert` returns true out
// of the result, and makes it EINTR if nothing is left. Returns whether it has changed `registers`.
bool hide_taken_triggers(int tid, Registers& registers, SignalSet triggers,
                         FunctionRef<bool(const siginfo_t&)> divert);

}  // namespace cr
