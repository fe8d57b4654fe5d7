// Restarts that cycle the pid counter at the same time tell each other which id each needs next.
// Only the one whose id comes first advances the counter, so they share one cycle and do not take
// each other's ids. A claim is the name of an abstract socket, which any user can read and which
// ends with its process.
#pragma once

#include "restart/ids/pid_counter.h"

namespace cr {

// The claim lasts until the descriptor is closed. A restart works without it, so failure is silent.
Fd claim_id(int id);

// Waits while another restart has claimed an id that is less than `distance` ahead of the counter's
// place at that time. The waits of one object add up to a few minutes at most.
class ClaimsOfOthers {
 public:
  Status yield_to_nearer(const PidCounterFile& file, FunctionRef<int(PidCounter)> distance);

 private:
  int64_t waited_ = 0;
  int stalled_id_ = 0;  // The claim of a restart that makes no progress, and is passed over.
};

}  // namespace cr
