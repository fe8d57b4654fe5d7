// SaveTarget is the process that `ckpt save` was given. The control signal would kill an ordinary
// process, so it is sent only after the process has been recognised as part of a job.
#pragma once

#include "ckpt/protocol/request.h"
#include "ckpt/sys/file.h"

namespace cr {

class SaveTarget {
 public:
  // Waits for a job that is still starting or resuming, and refuses any other process. If
  // `may_hold_pidfd` is false, reuse of the pid is detected by the process's start time alone.
  static Result<SaveTarget> find(int pid, bool may_hold_pidfd);

  int pid() const { return pid_; }
  uint32_t user() const { return user_; }
  // False if the process is not dumpable. Its marker cannot be seen then, and only a reply can
  // confirm that it is part of a job.
  bool is_confirmed() const { return confirmed_; }
  // A pidfd that becomes readable when the process ends, or -1.
  int end_descriptor() const { return pidfd_.get(); }

  bool has_ended() const;
  bool is_stopped() const;
  // Returns false if the process has no runtime at the moment. A request that was sent may still be
  // lost.
  bool send(Request request) const;

  Error not_a_job() const;

 private:
  Status await_job();
  int64_t wait_limit() const;

  int pid_ = 0;
  uint32_t user_ = 0;
  uint64_t start_ticks_ = 0;
  bool confirmed_ = false;
  Fd pidfd_;
};

}  // namespace cr
