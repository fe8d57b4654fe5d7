// Formats backtraces for `ckpt inspect --backtrace`.
#pragma once

#include "cli/analysis/backtrace.h"

namespace cr {

// Unless `all` is set, threads with the same stack are listed together, and recursion and the
// runtime's own frames are folded.
String backtraces_text(const Process& process, std::span<const Backtrace> backtraces, bool all);

}  // namespace cr
