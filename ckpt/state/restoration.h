// What the kinds of state see of a restart.
#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

// A carried content that has been checked, and found to equal its part of this file on disk.
struct UnchangedFile {
  ContentId content = kNoContent;
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t changed_at = 0;

  bool operator==(const UnchangedFile&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "content", content);
    v(2, "device", device);
    v(3, "inode", inode);
    v(4, "changed_at", changed_at);
  }
};

struct Restoration {
  ImageReader image;
  Snapshot snapshot;
  JobContext context;  // For the resumed job.
  // The job gets its old ids, in private namespaces where the restart has every capability.
  bool keep_ids = false;
  Vector<UnchangedFile> unchanged_files;  // As far as they are known, in the order of contents.

  // Where a path that the job had is now, given that its directory may have moved.
  String relocate(Text path) const;
};

}  // namespace cr
