// What the job got from its caller.
#pragma once

#include <algorithm>

#include "ckpt/state/kind.h"

namespace cr {

inline bool same_inode(const InheritedFile& inherited, const FileStatus& status) {
  return inherited.device == status.st_dev && inherited.inode == status.st_ino;
}

inline bool is_inherited(const JobContext& context, const FileStatus& status) {
  return std::ranges::any_of(context.inherited.files,
                             [&](const InheritedFile& file) { return same_inode(file, status); });
}

// Goes by the inode, so it says nothing of an eventfd or its like, which all share one.
inline bool is_inherited(const Capture& capture, const LiveFile& file) {
  return is_inherited(capture.snapshot.context, file.status);
}

inline bool has_inherited(const JobContext& context, int number) {
  return std::ranges::count(context.inherited.files, number, &InheritedFile::number) != 0;
}

}  // namespace cr
