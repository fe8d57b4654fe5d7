#pragma once

#include "cli/analysis/backtrace.h"

namespace cr {

// Unless `all` is set, threads with the same stack share one, recursion is folded, and the
// runtime's own frames are left out.
String backtraces_text(const Process& process, std::span<const Backtrace> backtraces, bool all);

}  // namespace cr
