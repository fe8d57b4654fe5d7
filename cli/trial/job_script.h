// Writes a job script for the scheduler whose commands are on the PATH.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// A line that says how to submit the script, an empty line, and the script. `options` are those
// that the user gave, as words of a command line.
String job_script(const JobContext& context, Vector<String> options);

}  // namespace cr
