// The steps that `ckpt run` and `ckpt restart` have in common: parsing the options, and resuming a
// job.
#pragma once

#include "ckpt/state/kind/restore_context.h"
#include "cli/launch/job_recorder.h"
#include "cli/nodes/job_nodes.h"

namespace cr {

struct Launch {
  Invocation invocation;
  Settings settings;  // From this invocation only, without the options saved in an image.
  // The signal mask and SIGCHLD action with which ckpt was started. A new job gets them.
  SignalSet caller_mask = 0;
  KernelSigaction caller_child_action;
};

// Parses the options. From here on, requests and trigger signals stay pending until there is a job
// to take them.
Result<Launch> begin_launch(Invocation invocation);

// Checks that the image can resume here, and runs the job until it ends. The caller must hold the
// image's lock, if it can be taken. If not, `recorder` is null. `nodes` serves if the job spans
// nodes.
Result<JobEnd> resume_job(RestoreContext& restore_context, const Launch& launch,
                          JobRecorder* recorder, JobNodes& nodes);

// The same for one part. Its agent must be running.
Result<JobEnd> resume_part(RestoreContext& restore_context, JobRecorder* recorder);

}  // namespace cr
