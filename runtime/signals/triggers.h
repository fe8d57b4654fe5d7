// Trigger signals, such as TERM. One that comes from outside the job asks for a checkpoint. One
// from inside keeps the meaning that the job gave it. So the kernel has ckpt's handler, which runs
// the job's own action when the signal is the job's.
#pragma once

#include "ckpt/sys/signals.h"

namespace cr {

// Takes over job.membership's triggers, and gives back any that are no longer among them.
void install_triggers();

// Installs the handlers again, after alternate_stack_flag() has changed.
void reinstall_triggers();

// The triggers that the job ignores. The kernel sees only ckpt's handler, so it would not keep them
// ignored across exec.
SignalSet ignored_triggers();

// Takes ignored_triggers() from before an exec, and precedes install_triggers(). Setting SIG_IGN
// for real would discard a trigger that is pending.
void assume_ignored(SignalSet triggers);

bool is_trigger_from_outside(const siginfo_t& info);

// Turns the signal into a request to the leader if it is a trigger from outside, and returns true.
// The job must then not see it.
bool divert_trigger(const siginfo_t& info);

// Diverts the triggers that are pending because the job blocks them.
void divert_pending_triggers();

// Tells the keeper of each trigger for which the job has set a handler past the wrappers, as a
// library under RTLD_DEEPBIND does. Such a handler runs for a trigger from outside too, and may
// make the job stop early.
void report_replaced_handlers();

// Whether a trigger from outside has reached this process in this run.
bool has_received_trigger();

// Grows whenever this process finds a trigger to be from outside.
uint32_t outside_trigger_count();

// A resumed parent may run and end before its child has asked for its parent-death signal again.
// So a checkpoint notes the parent, and after a restart the child sends itself the signal if that
// parent is gone.
void note_parent_at_checkpoint();
void send_missed_parent_death_signal(int signal);

// sigaction() for a trigger. Either argument may be null.
void exchange_trigger_action(int signal, const KernelSigaction* action, KernelSigaction* previous);

// In the child of a fork().
void note_new_parent();

}  // namespace cr
