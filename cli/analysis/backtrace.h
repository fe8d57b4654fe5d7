// Makes a backtrace, with function names, for each thread of a saved process.
#pragma once

#include "cli/analysis/saved_job.h"

namespace cr {

struct Frame {
  uint64_t address = 0;
  String function;  // Empty if the image has no name for the function.
  uint64_t function_offset = 0;
  String module;
  uint64_t module_address = 0;  // The address in the module's file, for addr2line.
  bool in_runtime = false;      // The frame is in ckpt's runtime, below a call that the job made.

  bool operator==(const Frame&) const = default;
};

using Backtrace = Vector<Frame>;  // Innermost first.

// Returns one backtrace for each of the process's threads, in the same order.
Result<Vector<Backtrace>> read_backtraces(const SavedJob& job, const Process& process);

}  // namespace cr
