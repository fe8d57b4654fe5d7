// The messages between the saver and each member of a job during a checkpoint. They are part of the
// image format: a resumed job runs the runtime that saved it, and may start programs with a newer
// runtime. A member opens with kStopped, and may send kError in place of any message.
//
//   The saver sends      The member answers
//   kAskProcessRecord    kProcessRecord
//   kNextDescriptors     kDescriptors, until a batch is empty
//   kAskChildStatus      kChildStatus, for a child that is a zombie
//   kQueuesChanging      nothing; see runtime/saver/queue_guard.h
//   kReplaceSocket       kStopped
//   kQueuesIntact        nothing
//   kNoteStoppedChild    kStopped; for this and the next two, see runtime/stop/job_control.h
//   kHideContinue        kStopped
//   kStopAgain           kStopped
//   kForkMemory          kMemory, which the member's memory fork sends
//   kPrepareToExit       kStopped, in an eviction
//   kResult              nothing; the member runs on
#pragma once

#include "ckpt/record/encoding.h"
#include "ckpt/requests/state_machine.h"
#include "ckpt/state/files/common/lost_writes.h"
#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/channel.h"

namespace cr {

// The comments name what a message carries.
enum SaverMessage : uint32_t {
  kStopped = 1,
  kError = 2,             // An AttemptResult.
  kAskProcessRecord = 3,  // The job's Inheritance.
  kProcessRecord = 4,     // A Process, and descriptors for /proc/PID/mem and pagemap.
  kNextDescriptors = 5,   // One byte: the most descriptors to send.
  kDescriptors = 6,  // A DescriptorBatch, and the descriptors unless the kernel cannot pass them.
  kForkMemory = 7,
  kMemory = 8,           // Descriptors for the memory fork's /proc/PID/mem and pagemap.
  kResult = 9,           // An AttemptResult.
  kAskChildStatus = 10,  // A ChildStatus with only the id.
  kChildStatus = 11,     // A ChildStatus.
  kPrepareToExit = 12,
  kQueuesChanging = 13,
  kQueuesIntact = 14,
  kReplaceSocket = 15,     // A NewSocket, the socket, and perhaps the file to connect it to.
  kNoteStoppedChild = 20,  // A ChildStatus with the id of a child that the saver will continue.
  kHideContinue = 21,      // Sent to the parent once that child has joined the checkpoint.
  kStopAgain = 22,         // Sent to that child.
};

struct AttemptResult {
  Outcome outcome = Outcome::kSaved;
  String message;
  int writer = 0;  // The pid of the background writer, or 0 if the save is not in the background.
  Vector<LostWrite> lost_writes;  // For the members to report when the job closes those files.

  template <class V>
  void fields(V& v) {
    v(1, "outcome", outcome);
    v(2, "message", message);
    v(3, "writer", writer);
    v(4, "lost_writes", lost_writes);
  }
};

// Only its parent can learn how a zombie ended.
struct ChildStatus {
  int pid = 0;
  int wait_status = 0;

  template <class V>
  void fields(V& v) {
    v(1, "pid", pid);
    v(2, "wait_status", wait_status);
  }
};

// Has a member put a new socket in the place of its descriptor `number`.
struct NewSocket {
  int number = 0;
  Bytes connect_to;  // An address; empty if another process has connected the socket.

  template <class V>
  void fields(V& v) {
    v(1, "number", number);
    v(2, "connect_to", connect_to);
  }
};

// Some of a member's descriptors. An empty batch ends the list.
struct DescriptorBatch {
  Vector<Descriptor> descriptors;
  bool are_set_aside = false;  // See runtime/stop/spare_descriptors.h.

  template <class V>
  void fields(V& v) {
    v(1, "descriptors", descriptors);
    v(2, "are_set_aside", are_set_aside);
  }
};

inline Error checkpoints_disabled_error() {
  return {
      .message = "the program has disabled checkpoints", .code = EINPROGRESS, .transient = true};
}

inline AttemptResult to_attempt_result(const Error& error) {
  if (!error.transient) return {Outcome::kFailed, error.message};
  return {error.code == EINPROGRESS ? Outcome::kDisabled : Outcome::kNotYet, error.message};
}

inline Error to_error(const AttemptResult& result) {
  if (result.outcome == Outcome::kDisabled) return checkpoints_disabled_error();
  return {.message = result.message, .transient = result.outcome == Outcome::kNotYet};
}

}  // namespace cr
