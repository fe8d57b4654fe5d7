// How a kind of state may change the stopped job. Some queues can be read only by emptying and
// refilling them, and the job must never run in between.
#pragma once

#include "ckpt/state/kind.h"
#include "ckpt/sys/function_ref.h"

namespace cr {

// A socket that takes the place of one of the job's. Its first holder connects it, so that the
// peer sees that process's credentials.
struct SocketReplacement {
  std::span<const Holder> holders;
  int socket = -1;
  int listener_file = -1;  // An O_PATH descriptor, if the listener's name is a path.
  Bytes listener_address;  // Otherwise.
};

class StoppedJob {
 public:
  // Runs `work`, which changes the job's files and undoes that, to its end even if the saver is
  // killed meanwhile. If `work` is killed too, or returns job_data_lost(), the job is ended.
  virtual Status run_guarded(FunctionRef<Status()> work) = 0;

  // Only within run_guarded().
  virtual Status replace_socket(const SocketReplacement& replacement) = 0;

 protected:
  ~StoppedJob() = default;
};

inline constexpr int kJobDataLost = -2;  // An Error::code that no errno is.

// Data that was taken out of one of the job's queues could not be put back.
inline Error job_data_lost(const Error& cause) {
  return {.message = cause.message, .code = kJobDataLost};
}

// Calls run_guarded() if any of `files` is a terminal or a message queue, or has data queued.
// Otherwise capturing them changes nothing, and `work` is simply run.
Status guard_queues(Capture& capture, std::span<const LiveFile> files, FunctionRef<Status()> work);

}  // namespace cr
