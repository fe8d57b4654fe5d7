// The control signal in a process with the injected runtime. The runtime's handler stays installed,
// and the action that the job sets for that signal is only noted: glibc, musl and Go all use it.
#pragma once

#include "ckpt/protocol/tracing.h"

namespace cr {

void install_signal_entry(InjectedRuntime location);

// Takes the place of the job's rt_sigaction() for the control signal.
long exchange_control_action(const SystemCall& call);

}  // namespace cr
