// Tells whether a file is one that the job inherited from whoever started it.
#pragma once

#include <algorithm>

#include "ckpt/state/kind/kind.h"

namespace cr {

inline bool same_inode(const InheritedFile& inherited, const FileStatus& status) {
  return inherited.device == status.st_dev && inherited.inode == status.st_ino;
}

inline bool is_inherited(const JobContext& context, const FileStatus& status) {
  return std::ranges::any_of(context.inherited.files,
                             [&](const InheritedFile& file) { return same_inode(file, status); });
}

// Compares inodes, so it is meaningless for eventfds and other files that share one anonymous
// inode.
inline bool is_inherited(const CaptureContext& capture, const LiveFile& file) {
  return is_inherited(capture.snapshot.context, file.status);
}

inline bool has_inherited(const JobContext& context, int number) {
  return std::ranges::count(context.inherited.files, number, &InheritedFile::number) != 0;
}

}  // namespace cr
