// The two checks. Each prints what it finds and a summary, and returns how many rounds went wrong.
#pragma once

#include "job.h"

namespace checks {

// A round takes one generated job through five evictions and restarts under the audit.
unsigned run_generations(const Options& options);

// A round kills one of ckpt's processes, or fails one of its calls, during a save, an eviction or a
// restart. The job must run on intact, or resume intact from an image.
unsigned run_injections(const Options& options);

// Throws a Finding that starts with `what` if the records differ.
void expect_equal(const Record& before, const Record& after, const std::string& what);

// Prints the finding and the end of the job's log.
void report(const std::string& round, const Finding& finding, const Job& job);

}  // namespace checks
