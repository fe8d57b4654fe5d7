// A real eviction and restart of a small job, through this very command.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

struct TrialTimes {
  int64_t save = 0;
  int64_t restart = 0;
};

// `ids` is the value of --ids. The error has what the failing step printed.
Result<TrialTimes> try_restart(Text ids);

}  // namespace cr
