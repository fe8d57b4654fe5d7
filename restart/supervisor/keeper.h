// The leader's parent. See restart/supervisor.h.
#pragma once

#include "ckpt/sys/channel.h"
#include "restart/supervisor.h"

namespace cr {

[[noreturn]] void run_keeper(const JobContext& context, const JobStart& start,
                             SignalSet caller_mask, const Channel& supervisor);

}  // namespace cr
