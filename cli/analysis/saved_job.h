// SavedJob is an image that is open for inspection. The image may belong to any user, because none
// of its code is run.
#pragma once

#include <string>

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

struct SavedJob {
  ImageReader image;
  Snapshot snapshot;

  static Result<SavedJob> open(const std::string& path);

  uint64_t file_size() const;
  // Null for an id that the image does not have.
  const OpenFile* open_file(OpenFileId id) const;
};

// Returns `later` minus `earlier`, or 0 on overflow. Times that come from an image may have any
// value.
int64_t time_between(int64_t earlier, int64_t later);

}  // namespace cr
