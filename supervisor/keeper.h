// The keeper is the leader's parent. It adopts the job's orphans, decides what each signal means
// for the job, and ends a job that a trigger has damaged. supervisor.h shows its place.
#pragma once

#include "ckpt/sys/channel.h"
#include "supervisor/supervisor.h"

namespace cr {

// The supervisor's signal mask at its start, and whether it leads its process group.
struct SupervisorOrigin {
  SignalSet caller_mask = 0;
  bool leads_group = false;
};

[[noreturn]] void run_keeper(const JobContext& context, const JobStart& start,
                             SupervisorOrigin origin, const Channel& supervisor);

}  // namespace cr
