// The handler of the control signal, through which every checkpoint begins.
#pragma once

#include "ckpt/job/request.h"

namespace cr {

// Installs the handler, and chains to one that glibc has put in its place. glibc does so when it
// makes its first thread, so whatever may have made one calls this afterwards. Cheap if all is
// well.
void claim_control_signal();

// Our handlers use a thread's alternate stack, since its own may be nearly full. That ends for good
// once the job sets up one that is too small for them.
void note_alternate_stack(size_t size);
uint64_t alternate_stack_flag();

// False if this process has outlived its job, or has only inherited the job's environment.
bool pass_to_leader(Request request);

// Runs in the child of every fork().
void reset_after_fork();

}  // namespace cr
