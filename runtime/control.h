// The handler of the control signal, through which every checkpoint begins.
#pragma once

#include "ckpt/job/request.h"

namespace cr {

// Installs the handler, and chains to one that glibc has put in its place. glibc does so when it
// makes its first thread, so whatever may have made one calls this afterwards. Cheap if all is
// well.
void claim_control_signal();

// False if this process has outlived its job, or has only inherited the job's environment.
bool pass_to_leader(Request request);

// Runs in the child of every fork().
void reset_after_fork();

}  // namespace cr
