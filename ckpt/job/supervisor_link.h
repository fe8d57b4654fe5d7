// What a job asks of its supervisor. The messages are part of the image format, since a resumed job
// runs the runtime that saved it.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/sys/file.h"

namespace cr {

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
