// Records the creation, removal or renaming of a path in the journal, before the call that does it.
// Each function makes `call` and returns its result. On failure, `call` must return a negative
// number and set errno.
#pragma once

#include "runtime/files/content_changes.h"

namespace cr {

using FileCall = FunctionRef<long()>;

// For mkdir(), symlink(), mknod() and bind(), which fail if the path exists.
long create_name(PathArgument name, FileCall call);
// For link(). `at_flags` are those of linkat().
long add_hard_link(int from_directory, const char* from, int at_flags, PathArgument name,
                   FileCall call);
long remove_name(PathArgument name, FileCall call);
long rename_name(PathArgument from, PathArgument to, unsigned flags, FileCall call);

// Records what one call does to one path. scope.buffers().first must hold that path, as
// find_real_path() returns it. Construct this object before the call, and report the outcome
// afterwards.
class NameChange {
 public:
  NameChange() = default;
  // `old_file` is the file that has the path before the call, or null.
  NameChange(const JournalScope& scope, const FileStatus* old_file);

  void fail(const JournalScope& scope);
  // `successor` is the file that has the path now, or null.
  void succeed(const JournalScope& scope, const journal::FileRecord* successor);
  // For a call that has created a file, or a new hard link to one.
  journal::FileRecord* succeed_in_creating(const JournalScope& scope, PathArgument made);

 private:
  journal::NameRecord* name_ = nullptr;
  journal::FileRecord* old_file_ = nullptr;
  journal::Offset log_end_ = 0;  // The end of the log before the call.
  bool has_kept_old_file_ = false;
  bool is_old_files_last_name_ = false;
};

// Makes the call. If it fails for lack of disk space that the journal holds on the file system of
// `path`, frees that space and makes the call again.
long call_with_space_retry(const JournalScope& scope, Text path, FileCall call);

}  // namespace cr
