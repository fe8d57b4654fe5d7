// What `ckpt run` does with a line that has finished before.
#pragma once

#include "ckpt/job/context.h"

namespace cr {

// With --once. Warns of the files on the command line that have changed since `finished_at`.
void report_skipped_line(const JobContext& context, int64_t finished_at);

// Without --once. Says that the line starts over, and copies the files of --stdout and --stderr,
// which the start empties, to the displaced files.
Status keep_output_of_finished_line(const JobContext& context);

}  // namespace cr
