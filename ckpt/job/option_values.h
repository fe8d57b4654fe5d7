// Parses the durations and signal names in the values of options.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/sys/signals.h"

namespace cr {

// Parses "90", "0.5s", "10 min", "1h30m", "01:30:00" or Slurm's "2-12:00:00" into nanoseconds.
std::optional<int64_t> parse_duration(Text text);

// Parses "TERM", "sigterm", "15" or "RTMIN+2".
std::optional<int> parse_signal(Text text);
String signal_name(int signal);  // "SIGTERM"

// Parses a list of trigger signals, or "none". Refuses a signal that cannot be caught or that the
// job needs.
Result<SignalSet> parse_triggers(Text text);

String lower_case(Text text);

}  // namespace cr
