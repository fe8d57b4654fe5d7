// What the saver and the members of a job say to each other during a checkpoint. It is part of the
// image format: a resumed job runs the runtime that saved it, and may start programs with a newer
// one.
//
//   member: kStopped or kTrouble
//   saver:  kDescribe     member: kDescription, then kDescriptors for each kNextDescriptors
//   saver:  kAskEnd       member: kEnd, for each child that is a zombie
//   saver:  kQueuesChanging, then kQueuesIntact, with no answers; see saver/guard.h
//   saver:  kReplaceSocket  member: kStopped, between those two
//   saver:  kAwaitStop, kHideContinue, kStopAgain   member: kStopped; see runtime/job_control.h
//   saver:  kSnapshot     a forked copy of the member: kMemory, for a background save
//   saver:  kFarewell     member: kStopped, for an eviction
//   saver:  kVerdict
//
// A member may answer anything with kTrouble.
#pragma once

#include "ckpt/image/encoding.h"
#include "ckpt/state/snapshot.h"
#include "ckpt/sys/channel.h"

namespace cr {

enum Step : uint32_t {
  kStopped = 1,
  kTrouble = 2,      // A Verdict.
  kDescribe = 3,     // The job's Inheritance.
  kDescription = 4,  // A Process, with /proc/PID/mem and pagemap.
  kNextDescriptors = 5,
  kDescriptors = 6,  // A DescriptorBatch, with duplicates unless they cannot be passed.
  kSnapshot = 7,
  kMemory = 8,   // With the copy's /proc/PID/mem and pagemap.
  kVerdict = 9,  // A Verdict.
  kAskEnd = 10,  // A ChildsEnd with only the id.
  kEnd = 11,     // A ChildsEnd.
  kFarewell = 12,
  kQueuesChanging = 13,
  kQueuesIntact = 14,
  kReplaceSocket = 15,  // A NewSocket, with the socket and perhaps the file to connect it to.
  kAwaitStop = 20,      // A ChildsEnd with the id of a stopped child that is about to be continued.
  kHideContinue = 21,   // The child has been continued and has joined the checkpoint.
  kStopAgain = 22,      // To that child.
};

enum class Outcome : uint8_t {
  kSaved = 0,
  kFailed = 1,
  kNotYet = 2,   // Worth another try, for a bounded time.
  kHeldOff = 3,  // By ckpt_disable(), for as long as that lasts.
  kResumed = 4,
};

struct Verdict {
  Outcome outcome = Outcome::kSaved;
  String message;
  int writer = 0;  // The process that goes on writing the image, if the save is in the background.

  template <class V>
  void fields(V& v) {
    v(1, "outcome", outcome);
    v(2, "message", message);
    v(3, "writer", writer);
  }
};

// Only its parent can learn how a zombie ended.
struct ChildsEnd {
  int pid = 0;
  int wait_status = 0;

  template <class V>
  void fields(V& v) {
    v(1, "pid", pid);
    v(2, "wait_status", wait_status);
  }
};

struct NewSocket {
  int number = 0;
  Bytes connect_to;  // Empty if another holder has connected it.

  template <class V>
  void fields(V& v) {
    v(1, "number", number);
    v(2, "connect_to", connect_to);
  }
};

// The last one is empty.
struct DescriptorBatch {
  Vector<Descriptor> descriptors;

  template <class V>
  void fields(V& v) {
    v(1, "descriptors", descriptors);
  }
};

inline Error held_off() {
  return {
      .message = "the program has disabled checkpoints", .code = EINPROGRESS, .transient = true};
}

inline Verdict verdict_of(const Error& error) {
  if (!error.transient) return {Outcome::kFailed, error.message};
  return {error.code == EINPROGRESS ? Outcome::kHeldOff : Outcome::kNotYet, error.message};
}

inline Error error_of(const Verdict& verdict) {
  if (verdict.outcome == Outcome::kHeldOff) return held_off();
  return {.message = verdict.message, .transient = verdict.outcome == Outcome::kNotYet};
}

}  // namespace cr
