// What every wrapper that records a change needs: no checkpoint between the record and the call,
// buffers for paths, and a place to do I/O. All of it works in a child of vfork() and in a signal
// handler, and leaves errno alone.
#pragma once

#include "ckpt/sys/signals.h"
#include "runtime/files/attachment.h"

namespace cr {

// The last directory whose path was looked up.
struct KnownDirectory {
  uint64_t key = 0;
  journal::PathText path;
};

// A thread of the job may have too little stack for these.
struct PathBuffers {
  journal::PathText first, second, spare;
  KnownDirectory known;
};

// Blocks signals for as long as it lives. The log is not valid if the job has no journal.
class JournalStep {
 public:
  JournalStep();
  JournalStep(const JournalStep&) = delete;
  JournalStep& operator=(const JournalStep&) = delete;
  // Syncs the log if that is due, and asks for a checkpoint if the journal has grown large.
  ~JournalStep();

  PathBuffers& buffers() const { return *buffers_; }

  // Whether the job's changes to this path are never taken back.
  bool is_excluded(Text path) const;
  // After a call has failed. If it lacked disk space that the journal holds on `device`, this frees
  // the space and returns true.
  bool make_room(uint64_t device) const;
  // For a change that has happened, but whose path is unknown.
  void note_unrecorded(const char* name) const;

 private:
  SignalsBlocked blocked_;
  PathBuffers* buffers_ = nullptr;

 public:
  const journal::Log log;
};

// CLOCK_REALTIME, or its coarse form, without a system call.
int64_t read_file_clock(clockid_t clock);

// Runs `work` in a thread that has a large stack and an empty descriptor table, and waits for it.
// Closing a file there drops none of the job's locks, and takes no write error from the job.
void run_with_own_descriptors(FunctionRef<void()> work);

}  // namespace cr
