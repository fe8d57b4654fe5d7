// The start of a program that has the runtime and no supervisor.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

// Makes this process the leader of a new job, or, with -_restart, turns it into the saved job. All
// signals are blocked; `callers_mask` is what the program is to run with.
Status start_linked_program(int argc, char** argv, char** environment, SignalSet callers_mask);

}  // namespace cr
