// Lets the keeper notice when the pipe that feeds the job's standard input ends. A trigger for the
// whole process group also kills zcat in `zcat input.gz | ckpt run ...`, and the job would take
// that for the real end of its input.
#pragma once

#include <sys/epoll.h>

#include <optional>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"

namespace cr {

class InputWatch {
 public:
  // Watches the caller's standard input. An epoll set holds no reference to a file, so once the
  // caller has closed the pipe, the process that feeds the pipe still gets EPIPE when the job
  // closes its end.
  InputWatch() {
    if (!S_ISFIFO(status_of(0).value_or({}).st_mode)) return;
    epoll_ = Fd(sys(SYS_epoll_create1, EPOLL_CLOEXEC));
    epoll_event hangup_only{.events = EPOLLONESHOT};
    sys(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_ADD, 0, &hangup_only);
  }

  // Becomes readable when the last write end of the pipe is closed. It is -1 if there is no pipe.
  int fd() const { return epoll_.get(); }

  // Returns when the end was first noticed, on CLOCK_MONOTONIC, or nullopt if the pipe has not
  // ended.
  std::optional<int64_t> poll_end() {
    epoll_event event{};
    if (epoll_.valid() && sys(SYS_epoll_pwait, epoll_.get(), &event, 1, 0, nullptr, 0) == 1)
      ended_at_ = monotonic_now();
    return ended_at_;
  }

 private:
  Fd epoll_;
  std::optional<int64_t> ended_at_;
};

}  // namespace cr
