// Hides external trigger signals from a job that takes signals through a signalfd, where no handler
// runs. The job neither reads such a trigger nor sees the descriptor become ready for it. Of the
// signalfds in epoll sets, only the 16 that were added last are recognised.
#pragma once

#include <sys/epoll.h>
#include <sys/types.h>

#include "runtime/signals/triggers.h"
#include "runtime/wrappers/waits/retry.h"

namespace cr {

// While this is false, nothing needs to be filtered.
extern std::atomic<bool> may_have_signalfd;

bool is_signalfd(int fd);

// Whether a signal that the job has dequeued is an external trigger and must be hidden. If so, it
// becomes a request. `serial` and `pid` are resume_serial and job.pid from before the dequeuing. If
// a restart has happened since, the signal has already caused its eviction and must not cause
// another.
bool is_meant_for_ckpt(const siginfo_t& info, uint32_t serial, int pid);

// Removes the triggers from what read() has returned, and returns the size that is left.
ssize_t filter_signalfd_records(int fd, void* data, ssize_t size, uint32_t serial, int pid);

// Removes the events of signalfds that are no longer ready, and returns how many are left.
int filter_epoll_events(int epoll, epoll_event* events, int count);

// Makes one attempt at a wait for descriptors, inside retry_wait(). If a trigger may have ended the
// wait, `revise` gets the result and returns how many descriptors to report. If that is 0,
// retry_wait() repeats the wait.
template <class Wait, class Revise>
int wait_without_triggers(Wait wait, Revise revise) {
  const uint32_t triggers_before = outside_trigger_count();
  int ready = wait();
  if (ready <= 0 || !may_have_signalfd.load(std::memory_order_relaxed)) return ready;
  divert_pending_triggers();
  if (outside_trigger_count() != triggers_before) ready = revise(ready);
  if (ready > 0) return ready;
  wait_state = WaitState::kRetry;
  return with_errno(-EINTR);
}

}  // namespace cr
