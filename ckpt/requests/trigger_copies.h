// A scheduler that signals a whole job delivers one trigger as many signals: to the supervisor, to
// the keeper and to each process of the job. The kernel does not say that they belong together, so
// these classes judge it by time. Times are in nanoseconds of CLOCK_MONOTONIC.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "ckpt/sys/clock.h"

namespace cr {

// Copies of one signal that the supervisor has received and the keeper has not, or the reverse.
class UnmatchedCopies {
 public:
  // Two copies that are further apart than this were sent separately.
  static constexpr int64_t kWindow = 2 * kSecond;

  void add(int64_t now) {
    count_ = now - latest_ < kWindow ? count_ + 1 : 1;
    latest_ = now;
  }

  // Pairs a copy that the other process has just received with one of the unmatched copies. Returns
  // false if there is none.
  bool match(int64_t now) {
    if (count_ == 0 || now - latest_ >= kWindow) return false;
    count_--;
    return true;
  }

  // Starts the window again, for when the other process was stopped and could not receive.
  void renew(int64_t now) { latest_ = now; }

 private:
  int count_ = 0;
  int64_t latest_ = 0;
};

// Merges the reports of one trigger, which reach the leader from each process that received the
// signal. A report of the same signal from a further process is a duplicate. A second report from
// the same process is a new request.
class TriggerBurst {
 public:
  // How long after the checkpoint duplicates may still come, from processes that the checkpoint had
  // stopped.
  static constexpr int64_t kWindow = kSecond;

  bool is_duplicate(int signal, int reporter, int64_t now) {
    const bool duplicate = signal == signal_ && (awaits_checkpoint_ || now < ends_) &&
                           std::ranges::count(std::span(reporters_, count_), reporter) == 0;
    if (!duplicate) {
      signal_ = signal;
      awaits_checkpoint_ = true;
      count_ = 0;
    }
    if (count_ < std::size(reporters_)) reporters_[count_++] = reporter;
    return duplicate;
  }

  void note_checkpoint_ended(int64_t now) {
    if (std::exchange(awaits_checkpoint_, false)) ends_ = now + kWindow;
  }

 private:
  int signal_ = 0;
  bool awaits_checkpoint_ = false;
  int64_t ends_ = 0;
  size_t count_ = 0;
  int reporters_[128] = {};
};

}  // namespace cr
