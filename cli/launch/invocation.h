// What `ckpt run` and `ckpt restart` have in common.
#pragma once

#include "ckpt/state/restoration.h"
#include "restart/supervisor.h"

namespace cr {

struct Launch {
  Invocation invocation;
  Settings settings;  // Without those in an image.
  // What the caller gave, and a new job gets.
  SignalSet caller_mask = 0;
  KernelAction caller_child_action;
};

// Reads the options. From here on, requests and trigger signals wait until there is a job.
Result<Launch> begin_launch(Invocation invocation);

// The caller holds the lock, if there is one.
Result<JobEnd> resume_job(Restoration& restoration);

}  // namespace cr
