// Starts a job from the beginning, with the runtime preloaded.
#pragma once

#include "cli/launch/launch.h"

namespace cr {

// Starts the journal, and puts its path and the job's $TMPDIR in the environment of the job's first
// program.
Status prepare_files(JobContext& context);

// `program` must have passed check_program(). Returns once the job has ended.
Result<JobEnd> start_job(const String& program, JobContext& context, const Launch& launch);

}  // namespace cr
