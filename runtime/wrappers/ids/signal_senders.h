// Wrappers of the calls that send signals. They tell the keeper when the job sends a trigger signal
// to its own processes, so that the signal keeps its ordinary meaning and causes no eviction.
// kill(), killpg(), sigqueue() and tcsetpgrp() also translate the pid that the job had before a
// restart with new ids; see current_pid() in thread_ids.h.
#pragma once

#include "ckpt/sys/system_call.h"

namespace cr {

// Makes a system call that sends `signal`, and returns the kernel's result.
long call_signal_sender(const SystemCall& call, int signal);

}  // namespace cr
