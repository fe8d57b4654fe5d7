// What the kinds of state see of a restart.
#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

struct Restoration {
  ImageReader image;
  Snapshot snapshot;
  JobContext context;  // For the resumed job.
  // The job gets its old ids, in private namespaces where the restart has every capability.
  bool keep_ids = false;

  // Where a path that the job had is now, given that its directory may have moved.
  String relocate(Text path) const;
};

}  // namespace cr
