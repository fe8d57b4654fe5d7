// Turns the path argument of a call into an absolute path without symbolic links, which is the form
// that journal records use.
#pragma once

#include "runtime/files/journal_scope.h"

namespace cr {

// A path as the *at() calls take it. A null path means the descriptor itself.
struct PathArgument {
  int directory = AT_FDCWD;
  const char* path = nullptr;
  bool follows_link = false;  // Whether a symbolic link in the last component is followed.

  long get_status(FileStatus& status) const {
    if (path == nullptr) return sys(SYS_fstat, directory, &status);
    return sys(SYS_newfstatat, directory, path, &status, follows_link ? 0 : AT_SYMLINK_NOFOLLOW);
  }
};

inline PathArgument path_with_flags(int directory, const char* path, int at_flags) {
  if (path != nullptr && path[0] == '\0' && (at_flags & AT_EMPTY_PATH) != 0) path = nullptr;
  return {directory, path, (at_flags & AT_SYMLINK_NOFOLLOW) == 0};
}

// Puts the absolute path of `argument` into `real`. The file itself need not exist. Overwrites
// scope.buffers().spare. Returns false if the path cannot be resolved, as when its directory is
// missing or it is longer than PATH_MAX.
bool find_real_path(const JournalScope& scope, PathArgument argument, journal::PathText& real);

}  // namespace cr
