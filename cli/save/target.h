// The process that `ckpt save` was pointed at. The control signal would kill a stranger, so it is
// sent only to what has been recognised as a job.
#pragma once

#include "ckpt/job/request.h"
#include "ckpt/sys/file.h"

namespace cr {

class SaveTarget {
 public:
  // Waits for a job that is still starting or resuming, and refuses anything else. Without
  // `may_hold_pidfd` the process is told from a successor by its start time.
  static Result<SaveTarget> find(int pid, bool may_hold_pidfd);

  int pid() const { return pid_; }
  uint32_t user() const { return user_; }
  // False if it is not dumpable, so that only an answer can prove it a job.
  bool is_confirmed() const { return confirmed_; }
  // Readable once it has ended, or -1.
  int end_descriptor() const { return pidfd_.get(); }

  bool has_ended() const;
  bool is_stopped() const;
  // False if it has no runtime just now. The request may be lost all the same.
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
