// Messages for the user: one line each, on stderr, after "ckpt: ".
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/sys/clock.h"

namespace cr {

// Errors and warnings are shown at every level, even kQuiet.
enum class LogLevel : uint8_t { kQuiet, kInfo, kDebug };

void set_log_level(LogLevel level);
LogLevel log_level();

// The descriptor to which this process writes its messages. A helper process such as the saver has
// a separate setting, and writes to the stderr of the command that started the job.
void set_log_descriptor(int fd);
int log_descriptor();

// Needs no allocator, and writes the line with one call so that processes do not interleave.
void write_log_line(Text prefix, Text message);

// Writes an error or a warning, and passes it to the listener. That is how `ckpt status` learns of
// it. Needs no allocator.
void log_problem(Text prefix, Text message);
void tell_problem_listener(Text message);
using ProblemListener = void (*)(Text prefix, Text message);
ProblemListener set_problem_listener(ProblemListener listener);  // Returns the one before.

inline constexpr Text kWarningPrefix = "warning: ";

// These print the message, call the fatal error hook if there is one, and end the process.
[[noreturn]] void die(Text message);
[[noreturn]] void exit_with(const Error& error);
void set_fatal_error_hook(void (*hook)());

inline void log_error(const Error& error) { log_problem("", error.message); }

template <class... Parts>
void log_warning(const Parts&... parts) {
  log_problem(kWarningPrefix, cat(parts...));
}

template <class... Parts>
void log_info(const Parts&... parts) {
  if (log_level() >= LogLevel::kInfo) write_log_line("", cat(parts...));
}

template <class... Parts>
void log_debug(const Parts&... parts) {
  if (log_level() >= LogLevel::kDebug) write_log_line("debug: ", cat(parts...));
}

// Logs how long each phase of an activity takes, at the debug level.
class PhaseLog {
 public:
  explicit PhaseLog(Text activity) : activity_(activity) {}

  // Call this at the end of each phase.
  void finish(Text phase) {
    const int64_t now = monotonic_now();
    log_debug(activity_, ": ", phase, " took ", human_duration(now - std::exchange(since_, now)));
  }

 private:
  Text activity_;
  int64_t since_ = monotonic_now();
};

}  // namespace cr
