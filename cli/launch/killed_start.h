// A job that is killed before its first checkpoint starts over. Its files must go back to its start
// too, or else what it appends to them appears twice.
#pragma once

#include "ckpt/job/context.h"
#include "cli/jobs/job_record.h"

namespace cr {

// Whether something other than the job or its user has ended the job. A script exits with 128 plus
// the signal that has killed its last command.
bool is_killed_from_outside(int wait_status);

enum class KilledStart : uint8_t { kNothingToUndo, kUndone, kLeftWithWarning };

// Puts back the files of the run that `killed` describes, if that can be done whole.
Result<KilledStart> undo_killed_start(const JobContext& context, const JobRecord& killed);

}  // namespace cr
