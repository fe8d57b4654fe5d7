// Records the creation, removal or renaming of a name before the call that does it. Each function
// makes `call`, which returns a negative number and sets errno if it fails, and returns its result.
#pragma once

#include "runtime/files/content_changes.h"

namespace cr {

using FileCall = FunctionRef<long()>;

// mkdir(), symlink(), link(), mknod() and bind(), which fail if the name is taken.
long create_name(PathArgument name, FileCall call);
long remove_name(PathArgument name, FileCall call);
long rename_name(PathArgument from, PathArgument to, unsigned flags, FileCall call);

// One name's part in a call. The step's first buffer holds its real path.
class NameChange {
 public:
  NameChange() = default;
  // `occupant` is the file that the call takes the name from, if there is one.
  NameChange(const JournalStep& step, const FileStatus* occupant);

  void fail(const JournalStep& step);
  // `successor` has the name now, if it is not null.
  void succeed(const JournalStep& step, const journal::FileRecord* successor);
  // For a call that has made a file, or has given one a further name.
  journal::FileRecord* succeed_in_creating(const JournalStep& step, PathArgument made);

 private:
  journal::NameRecord* name_ = nullptr;
  journal::FileRecord* occupant_ = nullptr;
  journal::Offset log_end_ = 0;  // Before the call.
  bool has_kept_occupant_ = false;
  bool is_occupants_last_name_ = false;
};

// Makes the call, and again if the journal can free the disk space that it lacked at `path`.
long call_with_room(const JournalStep& step, Text path, FileCall call);

}  // namespace cr
