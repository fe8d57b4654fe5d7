// What the kinds of state see of a restart.
#pragma once

#include "ckpt/state/files/undo/found_journal.h"
#include "ckpt/state/snapshot.h"
#include "ckpt/sys/channel.h"

namespace cr {

struct Restoration {
  ImageReader image;
  Snapshot snapshot;
  JobContext context;  // For the resumed job.
  // The job gets its old ids, in private namespaces where the restart has every capability.
  bool keep_ids = false;
  // To a process that compares the carried files with those on disk meanwhile, if there is one.
  Channel scout;
  // As the checks found it. The process that takes the files back reads it again.
  FoundJournal journal;

  // Where a path that the job had is now, given that its directory or $TMPDIR may have moved.
  Relocation relocation() const;
  String relocate(Text path) const { return relocation()(path); }
};

}  // namespace cr
