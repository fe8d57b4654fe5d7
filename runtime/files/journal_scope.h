// What every wrapper that records a file change needs: protection from a checkpoint between the
// record and the call, and buffers for paths. All of this works in a
// child of vfork() and in a signal handler, and leaves errno unchanged.
#pragma once

#include "ckpt/sys/empty_table.h"
#include "ckpt/sys/signals.h"
#include "runtime/files/journal_mapping.h"

namespace cr {

// The last directory whose path was looked up.
struct CachedDirectory {
  uint64_t key = 0;  // A hash of what was looked up and of the journal's state then; 0 if none.
  journal::PathText path;
};

// Kept off the stack, since a thread of the job may have too little of it.
struct PathBuffers {
  // `first` holds the real path that a call changes, and `second` the source of a rename. Any
  // function that is given the scope may overwrite `spare`.
  journal::PathText first, second, spare;
  CachedDirectory known;
};

// Blocks signals, and so checkpoints, for its lifetime. Only SIGSEGV, SIGBUS and SIGSYS are left as
// they were. `log` is invalid if the job has no journal.
class JournalScope {
 public:
  JournalScope();
  JournalScope(const JournalScope&) = delete;
  JournalScope& operator=(const JournalScope&) = delete;
  // Syncs the log if that is due, and asks for a checkpoint if the journal has grown large.
  ~JournalScope();

  PathBuffers& buffers() const { return *buffers_; }

  // Whether the job's changes to this path are never undone.
  bool is_excluded(Text path) const;
  // Call this after a call has failed. If errno shows a lack of disk space and the journal takes up
  // space on `device`, this frees that space and returns true.
  bool release_journal_space(uint64_t device) const;
  // Notes that a change has been made which cannot be undone, because its real path is unknown.
  void note_unrecorded(const char* name) const;

 private:
  SignalsBlocked blocked_;
  PathBuffers* buffers_ = nullptr;

 public:
  const journal::Log log;
};

// Reads CLOCK_REALTIME or CLOCK_REALTIME_COARSE through the vDSO, without a system call.
int64_t read_file_clock(clockid_t clock);

}  // namespace cr
