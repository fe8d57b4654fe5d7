// Chooses the system calls that the injected runtime makes on the job's behalf; see
// runtime/injected/diverted_calls.h. An older runtime gives back any call that it does not know.
#pragma once

#include "ckpt/job/settings.h"
#include "ckpt/sys/system_call.h"

namespace cr {

bool is_diverted(int tid, const SystemCall& call, const Settings& settings);

}  // namespace cr
