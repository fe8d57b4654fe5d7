// Durations and signal names as people type them.
#pragma once

#include "ckpt/sys/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

// "90", "0.5s", "10 min", "1h30m", "01:30:00" or Slurm's "2-12:00:00", in nanoseconds.
std::optional<int64_t> parse_duration(Text text);

// "TERM", "sigterm", "15" or "RTMIN+2".
std::optional<int> parse_signal(Text text);
String signal_name(int signal);  // "SIGTERM"

// A list of signals that can ask for a checkpoint, or "none".
Result<SignalSet> parse_triggers(Text text);

String lower_case(Text text);

}  // namespace cr
