// The life of a checkpoint request in the job's leader, from the queue to its result:
//
//   kIdle -> kStop -> kCapture -> kWrite -> kPrepare -> kCommit -> kIdle, or kExit for an eviction
//                        `-> kBackground -> kIdle
//
// An attempt can also end in kIdle from any phase, as a failure or to be tried again. In a
// background save, the background writer takes its own copy of the machine from kCapture to
// kCommit, while the leader's copy waits in kBackground.
//
// The machine only decides; runtime/control/leader.cc and the saver act. It belongs to the thread
// that holds the checkpoint lock. It needs no allocator and reads no clock.
#pragma once

#include "ckpt/requests/request_queue.h"

namespace cr {

enum class Phase : uint8_t {
  kIdle,
  kStop,        // The hooks run, and every thread and process of the job stops.
  kCapture,     // Everything but private memory is recorded.
  kWrite,       // Private memory is written.
  kPrepare,     // The job's files and the new image are synced. The old image still counts.
  kCommit,      // The new image replaces the old one.
  kBackground,  // The job runs, while the background writer finishes the save.
  kExit,        // The image is committed, and the evicted job exits.
};

Text name_of(Phase phase);

// How an attempt has ended. The values pass between processes, and are part of the image format.
enum class Outcome : uint8_t {
  kSaved = 0,
  kFailed = 1,
  kNotYet = 2,    // The obstacle should pass, so the attempt is repeated for kLongestRetry.
  kDisabled = 3,  // By ckpt_disable(). The attempt is repeated for as long as that lasts.
  kResumed = 4,   // The process has been restarted from the image of this attempt.
};

// How long an attempt waits for threads and processes to stop, given the number of attempts before
// it. A thread that has not stopped may be waiting for a thread that has, so early attempts give up
// soon and let all threads run.
constexpr int64_t stop_timeout_for_attempt(unsigned attempt) {
  return 50 * kMillisecond << std::min(attempt, 4U);
}

class CheckpointStateMachine {
 public:
  // How long attempts that end in kNotYet are repeated. This is well inside the 30 seconds that
  // schedulers give a job to exit.
  static constexpr int64_t kLongestRetry = 8 * kSecond;
  // How long ckpt_disable() may keep a request waiting before the user is warned.
  static constexpr int64_t kLongestSilentWait = 4 * kSecond;

  // What starts an attempt: a request in the queue, or the leader's own call of ckpt() or
  // ckpt_and_exit(). An attempt for a call of the API also serves the queued requests.
  enum class Cause : uint8_t { kQueue, kApiSave, kApiEvict };

  RequestQueue& queue() { return queue_; }
  Phase phase() const { return phase_; }
  const CheckpointRequest& request() const { return request_; }
  int64_t started() const { return started_; }
  // The attempts in a row that have had to be repeated.
  unsigned retries() const { return retries_; }

  // From kIdle to kStop.
  void begin(Cause cause, int64_t now);
  // Another part of the job has asked for an eviction.
  void make_eviction() { request_.exit = true; }
  // Enters the next phase on the way from kStop to kCommit, and returns how long the finished phase
  // took.
  int64_t advance(int64_t now);
  // Takes the saver's result, while the job is still stopped. Returns the outcome that counts:
  // kNotYet becomes kFailed after kLongestRetry. A saved eviction enters kExit.
  Outcome settle(Outcome outcome, int64_t now);
  // Ends the attempt once the job runs again. A request that is to be repeated goes back to the
  // queue, and a save that `continues_in_background` enters kBackground.
  void end(Outcome outcome, bool continues_in_background, int64_t now);
  // From kBackground to kIdle. `must_repeat` puts the request back into the queue, for when the
  // background writer could not use its copy of the job's memory.
  void end_background(bool must_repeat, int64_t now);

  // Notes that ckpt_disable() keeps a request waiting. Returns true once, when it is time to warn.
  bool note_disabled(int64_t now);

 private:
  RequestQueue queue_;
  CheckpointRequest request_;
  std::atomic<Phase> phase_ = Phase::kIdle;  // Other threads read it when they set the timer.
  Cause cause_ = Cause::kQueue;
  bool queue_wants_exit_ = false;  // `request_.exit` as the queue gave it, without the API's call.
  int64_t started_ = 0;
  int64_t phase_started_ = 0;
  unsigned retries_ = 0;
  int64_t retrying_since_ = 0;
  bool was_invitation_ = false;
  std::optional<int64_t> disabled_since_;
  bool has_warned_of_disabled_ = false;
};

}  // namespace cr
