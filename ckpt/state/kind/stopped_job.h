// Lets capture code change the stopped job safely. Some kernel queues can be read only by emptying
// and refilling them, and the job must never run while such a queue is empty.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/state/kind/kind.h"

namespace cr {

// A request to replace one of the job's Unix sockets with `socket`. The first holder makes the
// connect() call, so that the peer sees that process's credentials.
struct SocketReplacement {
  std::span<const Holder> holders;
  int socket = -1;
  // An O_PATH descriptor of the listener to connect to, if its name is a path.
  int listener_file = -1;
  Bytes listener_address;  // The listener's address, if its name is abstract.
};

// The saver implements this interface.
class StoppedJob {
 public:
  // Runs `work`, which changes the job's open files, such as its sockets, and then undoes the
  // change. `work` runs in the queue guard, so it finishes even if the saver is killed. If the
  // guard is killed too, or if `work` returns job_data_lost(), the job is ended.
  virtual Status run_guarded(FunctionRef<Status()> work) = 0;

  // May be called only from within run_guarded().
  virtual Status replace_socket(const SocketReplacement& replacement) = 0;

 protected:
  ~StoppedJob() = default;
};

inline constexpr int kJobDataLost = -2;  // A value of Error::code that is not an errno.

// The error for data that was taken out of one of the job's queues and could not be put back.
inline Error job_data_lost(const Error& cause) {
  return {.message = cause.message, .code = kJobDataLost};
}

// Runs `work` through run_guarded() if any of `files` is not a socket, or is a socket with data or
// connections queued. Capturing idle sockets empties no queue, so `work` is then called directly.
Status guard_queues(CaptureContext& capture, std::span<const LiveFile> files,
                    FunctionRef<Status()> work);

}  // namespace cr
