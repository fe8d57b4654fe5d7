// The leader's parent. See restart/supervisor.h.
#pragma once

#include "ckpt/sys/channel.h"
#include "restart/supervisor.h"

namespace cr {

// What the supervisor was started with.
struct SupervisorOrigin {
  SignalSet caller_mask = 0;
  bool leads_group = false;
};

[[noreturn]] void run_keeper(const JobContext& context, const JobStart& start,
                             SupervisorOrigin origin, const Channel& supervisor);

}  // namespace cr
