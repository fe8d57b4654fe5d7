// Starts a job from the beginning, with the runtime preloaded.
#pragma once

#include "cli/launch/launch.h"

namespace cr {

// `program` must have passed check_program(). Returns once the job has ended.
Result<JobEnd> start_job(const String& program, JobContext& context, const Launch& launch);

}  // namespace cr
