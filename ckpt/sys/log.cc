#include "ckpt/sys/log.h"

#include <sys/uio.h>

#include "ckpt/sys/process_local.h"

namespace cr {
namespace {

LogLevel current_level = LogLevel::kQuiet;
constinit ProcessLocal<int> current_descriptor{2, 2};
void (*fatal_error_hook)() = nullptr;
ProblemListener problem_listener = nullptr;

[[noreturn]] void exit_after_error(int status) {
  if (fatal_error_hook != nullptr) fatal_error_hook();
  exit_process(status);
}

iovec piece(Text text) { return {const_cast<char*>(text.data()), text.size()}; }

}  // namespace

void set_log_level(LogLevel level) { current_level = level; }
LogLevel log_level() { return current_level; }

void set_log_descriptor(int fd) { current_descriptor.get() = fd; }
int log_descriptor() { return current_descriptor.get(); }

void write_log_line(Text prefix, Text message) {
  const iovec pieces[] = {piece("ckpt: "), piece(prefix), piece(message), piece("\n")};
  sys_retry(SYS_writev, current_descriptor.get(), pieces, std::size(pieces));
}

void log_problem(Text prefix, Text message) {
  write_log_line(prefix, message);
  if (problem_listener != nullptr) problem_listener(prefix, message);
}

void tell_problem_listener(Text message) {
  if (problem_listener != nullptr) problem_listener("", message);
}

ProblemListener set_problem_listener(ProblemListener listener) {
  return std::exchange(problem_listener, listener);
}

void die(Text message) {
  log_problem("", message);
  exit_after_error(kExitFailed);
}

void exit_with(const Error& error) {
  log_error(error);
  exit_after_error(error.exit_status);
}

void set_fatal_error_hook(void (*hook)()) { fatal_error_hook = hook; }

}  // namespace cr
