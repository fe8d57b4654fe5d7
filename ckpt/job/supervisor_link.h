// What a job asks of its supervisor. The messages are part of the image format, since a resumed job
// runs the runtime that saved it.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/sys/file.h"

namespace cr {

// The name of each process that helps to write an image. The keeper lets none outlive the job.
inline constexpr Text kSaverName = "ckpt-saver";

// A connection carries one question and its answer. The keeper answers those about senders, since
// it sees the process ids that the job sees.
struct Question {
  enum class Kind : uint32_t {
    kContext = 1,    // The encoded context, up to the end of the stream.
    kLog = 2,        // A Channel message with one descriptor.
    kEvicted = 3,    // One byte.
    kAnnounce = 4,   // No answer.
    kWasSender = 5,  // One byte, 1 for yes.
  };

  Kind kind = Kind::kContext;
  int32_t pid = 0;
};
static_assert(sizeof(Question) == 8);

constexpr uint64_t keeper_socket(uint64_t supervisor) { return supervisor ^ 1; }

// For the leader, each time that it starts a program.
Result<JobContext> fetch_context(uint64_t supervisor);

// The supervisor's stderr, so that ckpt's messages stay out of the job's own output.
Result<Fd> fetch_log(uint64_t supervisor);

// The image is on disk and the job is about to exit. Returns once the supervisor knows.
Status report_eviction(uint64_t supervisor);

// A signal's sender may have exited before its target asks whether it belongs to the job, so a
// member that is about to send a trigger signal says so first. These two need no allocator.
void announce_signal_sender(uint64_t supervisor);
bool was_signal_sender(uint64_t supervisor, int pid);

}  // namespace cr
