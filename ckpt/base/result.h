// Errors as return values: Error, Status, Result and the macros that pass errors up. An error's
// message names the cause and what the user can do. It starts in lower case, and is printed after
// "ckpt: ".
#pragma once

#include <optional>
#include <utility>

#include "ckpt/base/text.h"

namespace cr {

// ckpt's own exit statuses.
inline constexpr int kExitEvicted = 85;    // The job was saved and has exited. See --exit-code.
inline constexpr int kExitWrongHost = 86;  // Another host may be able to resume the image.
inline constexpr int kExitFailed = 125;
inline constexpr int kExitCannotRun = 126;  // The program exists, but cannot be executed.
inline constexpr int kExitNotFound = 127;   // The program does not exist.

struct Error {
  String message;
  int code = 0;  // The errno that caused the error, or 0.
  int exit_status = kExitFailed;
  bool transient = false;  // A checkpoint may succeed once the job has run a little further.
};

template <class... Parts>
Error failure(const Parts&... parts) {
  return {.message = cat(parts...)};
}

// An error for an image that is valid, but that this host cannot resume.
template <class... Parts>
Error wrong_host(const Parts&... parts) {
  return {.message = cat(parts...), .exit_status = kExitWrongHost};
}

// An error for a job that cannot be saved now, but usually can be a moment later. The checkpoint is
// retried for CheckpointStateMachine::kLongestRetry, and then fails with this message.
template <class... Parts>
Error transient_failure(const Parts&... parts) {
  return {.message = cat(parts...), .transient = true};
}

// Makes an error from `what` and the description of the negated errno in `result`. For some errnos
// the description includes advice.
Error explain_errno(long result, String what);

template <class... Parts>
Error system_failure(long result, const Parts&... parts) {
  return explain_errno(result, cat(parts...));
}

// Success, or an Error.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Error error) : error_(std::move(error)) {}

  bool ok() const { return !error_.has_value(); }
  Error& error() { return *error_; }
  const Error& error() const { return *error_; }

 private:
  std::optional<Error> error_;
};

// A value, or an Error.
template <class T>
class [[nodiscard]] Result : public Status {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Error error) : Status(std::move(error)) {}

  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }
  T value_or(T fallback) && { return ok() ? std::move(*value_) : std::move(fallback); }

 private:
  std::optional<T> value_;
};

// Turns the result of a system call into a Status:
//   check(sys(SYS_fsync, fd), "cannot sync ", quote(path))
template <class... Parts>
Status check(long result, const Parts&... parts) {
  if (result < 0) return system_failure(result, parts...);
  return {};
}

// Discards a Status on purpose, where a failure makes no difference to the caller.
inline void ignore(const Status& /*status*/) {}

}  // namespace cr

#define CR_JOIN_TOKENS(a, b) a##b
#define CR_JOIN(a, b) CR_JOIN_TOKENS(a, b)

// Evaluates a Status or Result. If it failed, returns its error from the enclosing function.
#define CR_TRY(...)                                                                           \
  do {                                                                                        \
    if (auto cr_status = (__VA_ARGS__); !cr_status.ok()) return std::move(cr_status.error()); \
  } while (false)

// Like CR_TRY, but on success moves the value to `target`:
//   CR_ASSIGN(Fd file, open_file(path, O_RDONLY));
#define CR_ASSIGN(target, ...) \
  CR_ASSIGN_THROUGH(CR_JOIN(cr_result_, __COUNTER__), target, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define CR_ASSIGN_THROUGH(result, target, ...)        \
  auto result = (__VA_ARGS__);                        \
  if (!result.ok()) return std::move(result.error()); \
  target = std::move(*result)
// NOLINTEND(bugprone-macro-parentheses)
