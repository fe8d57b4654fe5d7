// The checkpoints that a job's leader has been asked for or has scheduled. Requests that wait at
// the same time are merged, and one checkpoint serves them all. Any thread may use the queue, with
// signals blocked. It needs no allocator and reads no clock: times are nanoseconds of
// CLOCK_MONOTONIC, given by the caller.
#pragma once

#include "ckpt/job/settings.h"
#include "ckpt/requests/trigger_copies.h"
#include "ckpt/sys/futex.h"

namespace cr {

// What one checkpoint is to do, and who waits for its result.
struct CheckpointRequest {
  bool exit = false;           // The job exits once the image is committed.
  bool is_stop_time = false;   // --stop-after has asked for the exit.
  bool in_foreground = false;  // The job stays stopped until the image is committed.
  bool is_invitation = false;  // Only another part of the job has asked for it.
  size_t requester_count = 0;
  uint64_t requester_slots[64] = {};

  // The values of the requests that await the result; see Request::value.
  std::span<const uint64_t> requesters() const { return {requester_slots, requester_count}; }
};

class RequestQueue {
 public:
  static constexpr int64_t kNoDeadline = INT64_MAX;

  // Sets the deadlines of --every and --stop-after. They count from the start of the run, so that
  // a script which executes one step after another is still saved.
  void schedule(const Settings& settings, int64_t run_started);

  // Adds a request from `ckpt save` or from a member. `requester` is 0 if nobody awaits the result,
  // and `exit` asks for an eviction. Requesters repeat their requests, and a repeat counts once.
  // Returns false if there is no room for the requester, which then asks again.
  bool add(uint64_t requester, bool exit);
  // Adds the request of a trigger signal that the process `reporter` has received.
  void add_trigger(int signal, int reporter, bool exit, int64_t now);
  void add_invitation();

  // Whether a request is waiting, even if it is not due yet. It takes no lock.
  bool is_waiting() const { return is_waiting_; }
  // Turns the deadlines that have passed into requests, and returns whether a checkpoint should
  // start now.
  bool is_due(int64_t now);
  // The time at which is_due() should next be called. Waiting requests count only if `can_serve`,
  // which says that a checkpoint could start.
  int64_t next_deadline(bool can_serve);

  // Moves the waiting requests into `request`, which is too large to return on a small stack.
  void take(CheckpointRequest& request);
  // Puts a request that could not be served back into the queue. Nothing is then due before
  // `not_before`.
  void put_back(const CheckpointRequest& request, int64_t not_before);

  // Schedules the next periodic save, after a checkpoint that has succeeded or failed.
  void note_checkpoint_ended(int64_t started, int64_t now);

 private:
  void mark_waiting(bool exit);
  bool add_requester(uint64_t requester);

  Mutex mutex_;
  std::atomic<bool> is_waiting_ = false;
  CheckpointRequest waiting_;
  int64_t not_before_ = 0;
  // A ring of the latest requesters, by which repeats are recognised.
  uint64_t known_requesters_[128] = {};
  size_t known_count_ = 0;
  TriggerBurst burst_;
  int64_t period_ = kNever;  // Settings::every, which may be kEveryAuto.
  bool periodic_saves_exit_ = false;
  int64_t next_periodic_ = kNoDeadline;
  int64_t stop_at_ = kNoDeadline;
};

}  // namespace cr
