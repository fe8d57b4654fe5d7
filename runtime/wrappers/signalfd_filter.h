// A signalfd takes signals without a handler. These keep a trigger from outside from the job all
// the same: the job neither reads it, nor sees the descriptor become ready for it.
#pragma once

#include <sys/epoll.h>
#include <sys/types.h>

#include "runtime/signals/triggers.h"
#include "runtime/wrappers/waits.h"

namespace cr {

// While this is false, nothing needs to be filtered.
extern std::atomic<bool> may_have_signalfd;

bool is_signalfd(int fd);

// For a signal that the job has taken. `serial` and `pid` are from before it did. A restart since
// then came of an eviction, which the same signal must not bring about again.
bool is_meant_for_ckpt(const siginfo_t& info, uint32_t serial, int pid);

// Removes the triggers from what read() has returned, and returns the size that is left.
ssize_t filter_signalfd_records(int fd, void* data, ssize_t size, uint32_t serial, int pid);

// Removes the events of signalfds that are no longer ready, and returns how many are left.
int filter_epoll_events(int epoll, epoll_event* events, int count);

// Makes one try of a wait for descriptors, inside retry_wait(). If a trigger may be what ended it,
// `revise` gets its result and says how many descriptors to report. With none, the wait goes on.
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
