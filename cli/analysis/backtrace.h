// The stacks of a saved process, with names.
#pragma once

#include "cli/analysis/saved_job.h"

namespace cr {

struct Frame {
  uint64_t address = 0;
  String function;  // Empty if it has no name.
  uint64_t function_offset = 0;
  String module;
  uint64_t module_address = 0;  // As addr2line takes it.
  bool in_runtime = false;      // ckpt's own, beneath a call that the job made.

  bool operator==(const Frame&) const = default;
};

using Backtrace = Vector<Frame>;  // Innermost first.

// One for each thread, in order.
Result<Vector<Backtrace>> read_backtraces(const SavedJob& job, const Process& process);

}  // namespace cr
