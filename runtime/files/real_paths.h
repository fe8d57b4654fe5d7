// Turns the path of a call into an absolute one without symbolic links, as records need it.
#pragma once

#include "runtime/files/step.h"

namespace cr {

// A path as the *at() calls take it. A null path means the descriptor itself.
struct PathArgument {
  int directory = AT_FDCWD;
  const char* path = nullptr;
  bool follows_link = false;  // In its last part.

  long examine(FileStatus& status) const {
    if (path == nullptr) return sys(SYS_fstat, directory, &status);
    return sys(SYS_newfstatat, directory, path, &status, follows_link ? 0 : AT_SYMLINK_NOFOLLOW);
  }
};

inline PathArgument path_with_flags(int directory, const char* path, int at_flags) {
  if (path != nullptr && path[0] == '\0' && (at_flags & AT_EMPTY_PATH) != 0) path = nullptr;
  return {directory, path, (at_flags & AT_SYMLINK_NOFOLLOW) == 0};
}

// The file itself need not exist. Uses the step's spare buffer. Returns false if the path cannot be
// found out, as when its directory is missing or it is longer than PATH_MAX.
bool find_real_path(const JournalStep& step, PathArgument argument, journal::PathText& real);

}  // namespace cr
