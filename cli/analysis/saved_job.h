// An image, opened to be looked at. It may be anyone's, since none of its code is run.
#pragma once

#include <string>

#include "ckpt/state/snapshot.h"

namespace cr {

struct SavedJob {
  ImageReader image;
  Snapshot snapshot;

  static Result<SavedJob> open(const std::string& path);

  uint64_t file_size() const;
  // Null for an id that the image does not have.
  const OpenFile* open_file(OpenFileId id) const;
};

// The time from `earlier` to `later`, which are an image's and so may be anything.
int64_t time_between(int64_t earlier, int64_t later);

}  // namespace cr
