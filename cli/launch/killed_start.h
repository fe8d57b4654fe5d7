// A job that is killed before its first checkpoint starts over. Its files must go back to its start
// too, or else what it appends to them appears twice.
#pragma once

#include "ckpt/job/context.h"
#include "cli/jobs/job_record.h"

namespace cr {

// Puts back the files of the run that `killed` describes, or warns that they stay as they are.
// Returns false if that run has changed none, and so nothing has been said.
Result<bool> undo_killed_start(const JobContext& context, const JobRecord& killed);

}  // namespace cr
