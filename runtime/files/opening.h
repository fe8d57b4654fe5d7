// Records what an open() does before it writes: creating the file, or emptying it.
#pragma once

#include "runtime/files/descriptor_cache.h"
#include "runtime/files/name_changes.h"

namespace cr {

class OpenChange {
 public:
  // Records the change. No checkpoint may come until finish().
  OpenChange(const JournalStep& step, int directory, const char* path, int flags);

  // True for a FIFO or a device, which is no file to record.
  bool may_wait() const { return may_wait_; }
  // If so, the step's first buffer holds the real path.
  bool creates() const { return creates_; }
  // `fd` is negative if the file was opened in another process, or not at all.
  void finish(const JournalStep& step, bool succeeded, int fd);

 private:
  PathArgument file_;
  bool appends_;
  bool may_wait_ = false;
  bool creates_ = false;
  bool is_unrecorded_ = false;
  NameChange name_;
  journal::FileRecord* emptied_ = nullptr;
};

int open_and_record(int directory, const char* path, int flags, FileCall call);

// `call` returns the descriptor, or a negative number with errno set.
template <class Call>
int record_open(int directory, const char* path, int flags, Call call) {
  const bool may_change = (flags & (O_CREAT | O_TRUNC)) != 0 && journal_tag != 0;
  return forget_descriptor(may_change ? open_and_record(directory, path, flags, call) : call());
}

}  // namespace cr
