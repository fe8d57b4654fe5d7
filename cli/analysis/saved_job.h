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
  // If the job spans nodes, opens one of the parts in its manifest. Part 0 is this image again.
  Result<SavedJob> open_part(size_t index) const;
  // Opens the part that holds an MPI rank, which is given as the user has typed it.
  static Result<SavedJob> open_rank(const std::string& path, Text rank);

  uint64_t file_size() const;
  // Null for an id that the image does not have.
  const OpenFile* open_file(OpenFileId id) const;
};

// Returns `later` minus `earlier`, or 0 on overflow. Times that come from an image may have any
// value.
int64_t time_between(int64_t earlier, int64_t later);

}  // namespace cr
