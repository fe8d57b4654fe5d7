#include "ckpt/requests/request_queue.h"

namespace cr {
namespace {

// With --every auto, checkpoints take at most a hundredth of the job's time.
constexpr int64_t kFirstAutoSave = 5 * kMinute;
constexpr int64_t kShortestAutoPeriod = 10 * kMinute;
constexpr int64_t kAutoPeriodPerCost = 100;
// If the eviction for --stop-after fails, it is repeated at this interval.
constexpr int64_t kStopRetryInterval = kMinute;

int64_t after(int64_t start, int64_t delay) {
  return delay > RequestQueue::kNoDeadline - start ? RequestQueue::kNoDeadline : start + delay;
}

}  // namespace

void RequestQueue::schedule(const Settings& settings, int64_t run_started) {
  const LockGuard locked(mutex_);
  period_ = settings.every;
  periodic_saves_exit_ = settings.periodic_saves_exit;
  next_periodic_ = stop_at_ = kNoDeadline;
  if (period_ != kNever)
    next_periodic_ = after(run_started, period_ == kEveryAuto ? kFirstAutoSave : period_);
  if (settings.stop_after != kNever) stop_at_ = after(run_started, settings.stop_after);
}

void RequestQueue::mark_waiting(bool exit) {
  is_waiting_ = true;
  waiting_.exit |= exit;
  waiting_.is_invitation = false;
}

bool RequestQueue::add_requester(uint64_t requester) {
  if (waiting_.requester_count == std::size(waiting_.requester_slots)) return false;
  waiting_.requester_slots[waiting_.requester_count++] = requester;
  return true;
}

bool RequestQueue::add(uint64_t requester, bool exit) {
  const LockGuard locked(mutex_);
  if (requester != 0) {
    if (std::ranges::count(known_requesters_, requester) != 0) return true;
    if (!add_requester(requester)) return false;
    known_requesters_[known_count_++ % std::size(known_requesters_)] = requester;
  }
  mark_waiting(exit);
  return true;
}

void RequestQueue::add_trigger(int signal, int reporter, bool exit, int64_t now) {
  const LockGuard locked(mutex_);
  if (!burst_.is_duplicate(signal, reporter, now)) mark_waiting(exit);
}

void RequestQueue::add_invitation() {
  const LockGuard locked(mutex_);
  if (!is_waiting_.exchange(true)) waiting_.is_invitation = true;
}

bool RequestQueue::is_due(int64_t now) {
  const LockGuard locked(mutex_);
  if (now >= next_periodic_) {
    next_periodic_ = kNoDeadline;
    mark_waiting(periodic_saves_exit_);
  }
  if (now >= stop_at_) {
    stop_at_ = now + kStopRetryInterval;
    mark_waiting(true);
    waiting_.is_stop_time = true;
  }
  return is_waiting_ && now >= not_before_;
}

int64_t RequestQueue::next_deadline(bool can_serve) {
  const LockGuard locked(mutex_);
  return std::min({next_periodic_, stop_at_, is_waiting_ && can_serve ? not_before_ : kNoDeadline});
}

void RequestQueue::take(CheckpointRequest& request) {
  const LockGuard locked(mutex_);
  request = waiting_;
  is_waiting_ = false;
  waiting_.exit = waiting_.is_stop_time = waiting_.is_invitation = false;
  waiting_.requester_count = 0;
}

void RequestQueue::put_back(const CheckpointRequest& request, int64_t not_before) {
  const LockGuard locked(mutex_);
  mark_waiting(request.exit);
  waiting_.is_stop_time |= request.is_stop_time;
  not_before_ = not_before;
  for (uint64_t requester : request.requesters()) {
    // A requester that no longer fits is forgotten, so that its next repeat counts as new.
    if (!add_requester(requester)) std::ranges::replace(known_requesters_, requester, uint64_t{0});
  }
}

void RequestQueue::note_checkpoint_ended(int64_t started, int64_t now) {
  const LockGuard locked(mutex_);
  burst_.note_checkpoint_ended(now);
  if (period_ == kNever) return;
  const int64_t automatic = std::max(kShortestAutoPeriod, kAutoPeriodPerCost * (now - started));
  next_periodic_ = after(now, period_ == kEveryAuto ? automatic : period_);
}

}  // namespace cr
