#include "ckpt/requests/state_machine.h"

#include "ckpt/sys/log.h"

namespace cr {
namespace {

void require(bool is_allowed) {
  if (!is_allowed) die("internal error: the phases of a checkpoint are out of order");
}

}  // namespace

Text name_of(Phase phase) {
  constexpr Text kNames[] = {"idle",    "stop",   "capture",    "write",
                             "prepare", "commit", "background", "exit"};
  return kNames[static_cast<size_t>(phase)];
}

void CheckpointStateMachine::begin(Cause cause, int64_t now) {
  require(phase_ == Phase::kIdle);
  queue_.take(request_);
  queue_wants_exit_ = request_.exit;
  request_.exit |= cause == Cause::kApiEvict;
  request_.in_foreground = cause != Cause::kQueue;
  request_.is_invitation &= cause == Cause::kQueue;
  cause_ = cause;
  phase_ = Phase::kStop;
  started_ = phase_started_ = now;
}

int64_t CheckpointStateMachine::advance(int64_t now) {
  require(phase_ >= Phase::kStop && phase_ < Phase::kCommit);
  phase_ = static_cast<Phase>(static_cast<int>(phase()) + 1);
  return now - std::exchange(phase_started_, now);
}

Outcome CheckpointStateMachine::settle(Outcome outcome, int64_t now) {
  // The time for retries counts from the first attempt at a request of this part's own.
  const bool follows_invitation = std::exchange(was_invitation_, request_.is_invitation);
  if (outcome == Outcome::kDisabled || retries_ == 0 || request_.is_invitation ||
      follows_invitation)
    retrying_since_ = now;
  if (outcome == Outcome::kSaved && request_.exit) phase_ = Phase::kExit;
  const bool gives_up = outcome == Outcome::kNotYet && now - retrying_since_ > kLongestRetry;
  return gives_up ? Outcome::kFailed : outcome;
}

void CheckpointStateMachine::end(Outcome outcome, bool continues_in_background, int64_t now) {
  phase_ = continues_in_background ? Phase::kBackground : Phase::kIdle;
  if (outcome != Outcome::kDisabled) disabled_since_.reset();
  if (outcome != Outcome::kNotYet && outcome != Outcome::kDisabled) {
    retries_ = 0;
    if (!continues_in_background) queue_.note_checkpoint_ended(started_, now);
    return;
  }
  // A caller of the API repeats its own call, so only what came from the queue goes back. An
  // invitation is dropped, since its sender repeats it. Otherwise the parts would invite each other
  // for ever.
  request_.exit = queue_wants_exit_;
  if ((cause_ == Cause::kQueue && !request_.is_invitation) || queue_wants_exit_ ||
      request_.requester_count != 0)
    queue_.put_back(request_, now + stop_timeout_for_attempt(retries_) / 4);
  retries_++;
}

void CheckpointStateMachine::end_background(bool must_repeat, int64_t now) {
  require(phase_ == Phase::kBackground);
  phase_ = Phase::kIdle;
  if (must_repeat && !request_.is_invitation) return queue_.put_back(request_, now);
  queue_.note_checkpoint_ended(started_, now);
}

bool CheckpointStateMachine::note_disabled(int64_t now) {
  if (!disabled_since_) {
    disabled_since_ = now;
    has_warned_of_disabled_ = false;
  }
  return now - *disabled_since_ >= kLongestSilentWait &&
         !std::exchange(has_warned_of_disabled_, true);
}

}  // namespace cr
