// Makes CLOCK_MONOTONIC and CLOCK_BOOTTIME continue from their saved values, by means of a time
// namespace. Deadlines in the job's memory refer to those clocks on the host that saved the job.
#pragma once

#include "ckpt/state/kind/restore_context.h"

namespace cr {

// Applies to the calling process, which must have one thread, and to its future children. It may
// enter a user namespace too. It does nothing if the clocks have only advanced with the wall clock
// and hiding that is not worth a namespace; is_worth_a_namespace() decides. If no time namespace
// can be had, it warns when the clocks have gone back, or have advanced by more than the wall-clock
// time.
void continue_clocks(RestoreContext& restore_context);

}  // namespace cr
