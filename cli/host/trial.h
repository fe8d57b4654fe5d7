// Evicts and restarts a small job with this ckpt command, so that `ckpt doctor` can tell whether
// that works on this host.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// How long the eviction and the restart took, in nanoseconds.
struct TrialTimes {
  int64_t save = 0;
  int64_t restart = 0;
};

// `ids` is the value of --ids. On failure, the error includes the output of the command that
// failed.
Result<TrialTimes> try_restart(Text ids);

}  // namespace cr
