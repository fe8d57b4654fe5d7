// The directory that holds a trial's image, journal and output. The holder of the lock on the job's
// own image owns it, so a directory that is there at a start is that of a trial which was killed.
#pragma once

#include "cli/launch/put_back.h"

namespace cr {

// Creates the directory, and returns the context of `job` with the trial's image.
Result<JobContext> begin_trial(const JobContext& job);

// Puts the files back and removes the directory, unless it is needed to try that again.
PutBack end_trial(const JobContext& job);

// Ends the trial that a killed `ckpt try` has left, if there is one, and reports that.
Status finish_abandoned_trial(const JobContext& job);

}  // namespace cr
