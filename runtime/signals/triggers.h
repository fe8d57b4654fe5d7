// Handles trigger signals, such as TERM. A trigger from outside the job asks for a checkpoint,
// while the same signal from inside keeps the meaning that the job gave it. So ckpt installs its
// own handler, which runs the job's action when the signal comes from inside.
#pragma once

#include "ckpt/sys/signals.h"

namespace cr {

// Installs ckpt's handler for each of job.membership.triggers(), and restores the job's own action
// for any signal that is no longer a trigger.
void install_triggers();

// Installs the handlers again, after alternate_stack_flag() has changed.
void reinstall_triggers();

// The triggers that the job ignores. The kernel sees only ckpt's handler, so it would not keep them
// ignored across exec.
SignalSet ignored_triggers();

// Records that the job ignores `triggers`, which is what ignored_triggers() returned before an
// exec. Call it before install_triggers(). Really setting SIG_IGN would discard a pending trigger.
void assume_ignored(SignalSet triggers);

// A trigger is from outside if its sender is no process of the job. So is one that the kernel sends
// for a terminal or a resource limit, but not one for the job's own timers or descriptors.
bool is_trigger_from_outside(const siginfo_t& info);

// Turns the signal into a request to the leader if it is a trigger from outside, and returns true.
// The job must then not see it. It returns false even for such a trigger if the request cannot be
// sent, as when the job's leader has ended.
bool divert_trigger(const siginfo_t& info);

// Diverts the triggers that are pending because the job blocks them.
void divert_pending_triggers();

// Tells the keeper of each trigger for which the job has set a handler without going through the
// wrappers, as a library under RTLD_DEEPBIND does. Such a handler runs for a trigger from outside
// too, and may make the job stop early.
void report_replaced_handlers();

// Whether a trigger from outside has reached this process in this run.
bool has_received_trigger();

// A count that grows whenever this process finds a trigger to be from outside.
uint32_t outside_trigger_count();

// A resumed parent may run and end before its child has asked for its parent-death signal again.
// So a checkpoint notes the parent, and after a restart the child sends itself the signal if that
// parent is gone.
void note_parent_at_checkpoint();
void send_missed_parent_death_signal(int signal);

// sigaction() for a trigger. Either argument may be null.
void exchange_trigger_action(int signal, const KernelSigaction* action, KernelSigaction* previous);

// Call this in the child of a fork(), so that signals from its parent count as the job's own.
void note_new_parent();

}  // namespace cr
