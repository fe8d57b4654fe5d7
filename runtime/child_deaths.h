// A trigger that is sent to every process kills a child that lacks the runtime. The job must not
// take that for the child's own result. With a supervisor the keeper decides; see
// restart/supervisor/unprotected.h. A linked program on its own ends by the same signal, as it
// would without ckpt. Nothing here needs an allocator.
#pragma once

namespace cr {

// Tells the keeper of a child that this process has reaped. If a trigger signal killed the child,
// returns only once the job is known to be intact.
void report_reaped_child(int pid, int wait_status);

// For a job without a keeper. A child must be noted before it is reaped, or a checkpoint could come
// in between.
void note_unreaped_child(int wait_status);
void note_outside_trigger(int signal);
void note_sent_trigger(int signal);

}  // namespace cr
