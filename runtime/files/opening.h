// Records in the journal that an open() creates a file or truncates it.
#pragma once

#include "runtime/core/remembered_names.h"
#include "runtime/files/descriptor_cache.h"
#include "runtime/files/name_changes.h"

namespace cr {

class OpenChange {
 public:
  // Records the change. The caller must keep checkpoints out until it has called finish().
  OpenChange(const JournalScope& scope, int directory, const char* path, int flags);

  // True for a FIFO or a device, whose open() may block and needs no record.
  bool may_wait() const { return may_wait_; }
  // If the call creates a file, the scope's first buffer holds its real path.
  bool creates() const { return creates_; }
  // `fd` is negative if the file was opened in another process, or not at all.
  void finish(const JournalScope& scope, bool succeeded, int fd);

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
  const int fd = may_change ? open_and_record(directory, path, flags, call) : call();
  if (knows_terminal_names && path != nullptr && (fd >= 0 || errno != EFAULT))
    note_path_opened(path);
  return forget_descriptor(fd);
}

}  // namespace cr
