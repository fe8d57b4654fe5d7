// How the runtime in a new program joins the job that has started the program.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/protocol/membership.h"

namespace cr {

struct SignalsAcrossExec {
  SignalSet held = 0;     // Blocked only for the sake of the exec.
  SignalSet ignored = 0;  // The triggers that the job ignores.
};

// Reads and removes CKPT_UNBLOCK, which start_program() sets.
SignalsAcrossExec take_unblock_variable(char** environment);

// The job's leader also fetches the job's context, and schedules its checkpoints.
Status join_job(const Membership& membership);

}  // namespace cr
