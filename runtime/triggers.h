// Trigger signals, such as TERM. From outside the job they ask for a checkpoint; from inside they
// keep the meaning that the job gave them. The kernel has our handler, and the job is shown its
// own.
#pragma once

#include "ckpt/sys/signals.h"

namespace cr {

// Takes over job.membership's triggers, and gives back any that are no longer among them.
void install_triggers();

// After alternate_stack_flag() has changed.
void reinstall_triggers();

// Those that the job ignores. The kernel would not carry that across exec.
SignalSet ignored_triggers();

// The other end of that, before install_triggers(). Really ignoring them would discard one that is
// pending.
void assume_ignored(SignalSet triggers);

bool is_trigger_from_outside(const siginfo_t& info);

// For a signal that the job has taken without a handler: true if it was ours, and has been acted
// on.
bool divert_trigger(const siginfo_t& info);

// The same for the triggers that are pending because the job blocks them.
void divert_pending_triggers();

// Grows whenever this process finds a trigger to be from outside.
uint32_t outside_trigger_count();

// A resumed parent may run and end before its child has asked for its parent-death signal again.
// The first notes the parent at a checkpoint; the second then sends the signal that was missed.
void note_parent_at_checkpoint();
void send_missed_parent_death_signal(int signal);

// sigaction() for a trigger. Either argument may be null.
void exchange_trigger_action(int signal, const KernelAction* action, KernelAction* previous);

void reset_triggers_after_fork();

}  // namespace cr
