#include <gtest/gtest.h>

#include "ckpt/requests/state_machine.h"

namespace cr {
namespace {

using Cause = CheckpointStateMachine::Cause;

constexpr int64_t kStart = 1000 * kSecond;
constexpr uint64_t kRequester = 7;

class StateMachine : public testing::Test {
 protected:
  // Takes the queued request through one attempt in which the saver reports `outcome`.
  Outcome attempt(Outcome outcome, Cause cause = Cause::kQueue) {
    machine_.begin(cause, now_);
    outcome = machine_.settle(outcome, now_);
    machine_.end(outcome, false, now_);
    return outcome;
  }

  void start_background_save() {
    machine_.begin(Cause::kQueue, now_);
    machine_.advance(now_);
    machine_.end(machine_.settle(Outcome::kSaved, now_), true, now_);
  }

  CheckpointStateMachine machine_;
  RequestQueue& queue_ = machine_.queue();
  int64_t now_ = kStart;
};

TEST_F(StateMachine, TakesASaveThroughEachPhaseAndBackToIdle) {
  EXPECT_FALSE(queue_.is_due(now_));
  queue_.add(kRequester, false);
  ASSERT_TRUE(queue_.is_due(now_));
  machine_.begin(Cause::kQueue, now_);
  EXPECT_EQ(machine_.phase(), Phase::kStop);
  for (const Text next : {"capture", "write", "prepare", "commit"}) {
    EXPECT_EQ(machine_.advance(now_ += kSecond), kSecond);
    EXPECT_EQ(name_of(machine_.phase()), next);
  }
  machine_.end(machine_.settle(Outcome::kSaved, now_), false, now_);
  EXPECT_EQ(machine_.phase(), Phase::kIdle);
  EXPECT_FALSE(queue_.is_waiting());
}

TEST_F(StateMachine, ExitsOnlyAfterAnEvictionThatWasSaved) {
  queue_.add(0, true);
  attempt(Outcome::kFailed);
  EXPECT_EQ(machine_.phase(), Phase::kIdle);
  EXPECT_FALSE(queue_.is_waiting());
  machine_.begin(Cause::kApiEvict, now_);
  machine_.settle(Outcome::kSaved, now_);
  EXPECT_EQ(machine_.phase(), Phase::kExit);
}

TEST_F(StateMachine, DropsARefusedInvitationAndStillRetriesALaterRequest) {
  queue_.add_invitation();
  attempt(Outcome::kNotYet);
  EXPECT_FALSE(queue_.is_waiting());
  now_ += kMinute;
  queue_.add(0, true);
  EXPECT_EQ(attempt(Outcome::kNotYet), Outcome::kNotYet);
  now_ += kMinute;
  EXPECT_EQ(attempt(Outcome::kNotYet), Outcome::kFailed);
}

TEST_F(StateMachine, RefusesPhasesOutOfOrder) {
  EXPECT_DEATH(machine_.advance(now_), "out of order");
  EXPECT_DEATH(machine_.end_background(false, now_), "out of order");
  start_background_save();
  EXPECT_DEATH(machine_.begin(Cause::kQueue, now_), "out of order");
}

TEST_F(StateMachine, MergesWaitingRequestsAndCountsARepeatOnce) {
  queue_.add(kRequester, false);
  queue_.add(kRequester, false);
  queue_.add(kRequester + 2, true);
  machine_.begin(Cause::kQueue, now_);
  EXPECT_TRUE(machine_.request().exit);
  EXPECT_EQ(machine_.request().requesters().size(), 2U);
  EXPECT_TRUE(queue_.add(kRequester, false));
  EXPECT_FALSE(queue_.is_waiting());
}

TEST_F(StateMachine, TurnsARequesterAwayUntilThereIsRoom) {
  uint64_t requester = 1;
  while (queue_.add(requester, false)) requester++;
  attempt(Outcome::kSaved);
  EXPECT_TRUE(queue_.add(requester, false));
  EXPECT_TRUE(queue_.is_due(now_));
}

TEST_F(StateMachine, RetriesAPassingObstacleForABoundedTime) {
  queue_.add(kRequester, true);
  while (attempt(Outcome::kNotYet) == Outcome::kNotYet) {
    EXPECT_FALSE(queue_.is_due(now_));
    now_ = queue_.next_deadline(true);
    ASSERT_TRUE(queue_.is_due(now_));
  }
  EXPECT_TRUE(machine_.request().exit);
  EXPECT_EQ(machine_.request().requesters()[0], kRequester);
  EXPECT_GT(now_ - kStart, CheckpointStateMachine::kLongestRetry);
  EXPECT_LT(now_ - kStart, CheckpointStateMachine::kLongestRetry + kSecond);
  EXPECT_FALSE(queue_.is_waiting());
  EXPECT_EQ(machine_.retries(), 0U);
}

TEST_F(StateMachine, WaitsForEverWhileCheckpointsAreDisabledAndWarnsOnce) {
  queue_.add(kRequester, false);
  int warnings = 0;
  for (; now_ < kStart + kMinute; now_ += kSecond) {
    ASSERT_EQ(attempt(Outcome::kDisabled), Outcome::kDisabled);
    warnings += machine_.note_disabled(now_) ? 1 : 0;
    EXPECT_EQ(warnings, now_ - kStart >= CheckpointStateMachine::kLongestSilentWait ? 1 : 0);
  }
  EXPECT_EQ(attempt(Outcome::kNotYet), Outcome::kNotYet);
}

TEST_F(StateMachine, LeavesARetryOfAnApiCallToItsCaller) {
  attempt(Outcome::kNotYet, Cause::kApiEvict);
  EXPECT_FALSE(queue_.is_waiting());
  queue_.add(kRequester, false);
  attempt(Outcome::kNotYet, Cause::kApiEvict);
  machine_.begin(Cause::kQueue, now_);
  EXPECT_FALSE(machine_.request().exit);
  EXPECT_EQ(machine_.request().requesters().size(), 1U);
}

TEST_F(StateMachine, KeepsAnEvictionWaitingDuringABackgroundSave) {
  queue_.add(kRequester, false);
  start_background_save();
  EXPECT_EQ(machine_.phase(), Phase::kBackground);
  queue_.add_trigger(SIGTERM, 1, true, now_);
  EXPECT_EQ(queue_.next_deadline(false), RequestQueue::kNoDeadline);
  machine_.end_background(false, now_);
  ASSERT_TRUE(queue_.is_due(now_));
  machine_.begin(Cause::kQueue, now_);
  EXPECT_TRUE(machine_.request().exit);
  EXPECT_TRUE(machine_.request().requesters().empty());
}

TEST_F(StateMachine, RepeatsABackgroundSaveForTheSameRequester) {
  queue_.add(kRequester, false);
  start_background_save();
  machine_.end_background(true, now_);
  ASSERT_TRUE(queue_.is_due(now_));
  machine_.begin(Cause::kQueue, now_);
  EXPECT_EQ(machine_.request().requesters()[0], kRequester);
}

TEST_F(StateMachine, SpacesAutomaticSavesByTheirCost) {
  queue_.schedule({.every = kEveryAuto}, now_);
  now_ = queue_.next_deadline(true);
  EXPECT_EQ(now_, kStart + 5 * kMinute);
  ASSERT_TRUE(queue_.is_due(now_));
  start_background_save();
  machine_.end_background(false, now_ += kMinute);
  EXPECT_EQ(queue_.next_deadline(true), now_ + 100 * kMinute);
}

TEST_F(StateMachine, RepeatsTheEvictionOfStopAfterIfItFails) {
  queue_.schedule({.stop_after = kSecond}, now_);
  ASSERT_TRUE(queue_.is_due(now_ += kSecond));
  attempt(Outcome::kFailed);
  EXPECT_TRUE(machine_.request().exit);
  EXPECT_EQ(queue_.next_deadline(true), now_ + kMinute);
}

TEST_F(StateMachine, ServesATriggerThatEveryProcessReportsOnce) {
  queue_.add_trigger(SIGUSR2, 1, false, now_);
  attempt(Outcome::kSaved);
  queue_.add_trigger(SIGUSR2, 2, false, now_);
  EXPECT_FALSE(queue_.is_waiting());
  queue_.add_trigger(SIGUSR2, 1, false, now_);
  EXPECT_TRUE(queue_.is_waiting());
  attempt(Outcome::kSaved);
  queue_.add_trigger(SIGUSR2, 2, false, now_ + TriggerBurst::kWindow);
  EXPECT_TRUE(queue_.is_waiting());
}

TEST(UnmatchedCopies, PairEachCopyOnceWithinTheWindow) {
  UnmatchedCopies copies;
  copies.add(kStart);
  copies.add(kStart);
  EXPECT_TRUE(copies.match(kStart + 1));
  EXPECT_FALSE(copies.match(kStart + UnmatchedCopies::kWindow));
  copies.renew(kStart + kMinute);
  EXPECT_TRUE(copies.match(kStart + kMinute));
  EXPECT_FALSE(copies.match(kStart + kMinute));
}

}  // namespace
}  // namespace cr
