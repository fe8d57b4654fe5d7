// The view of a restart that restore code works on: the image, its snapshot and the new context.
#pragma once

#include "ckpt/state/kind/found_journal.h"
#include "ckpt/state/paths/moved_directories.h"
#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/channel.h"

namespace cr {

struct RestoreContext {
  ImageReader image;
  Snapshot snapshot;
  // The context of the resumed job. `snapshot.context` is that of the saved job.
  JobContext context;
  // The job gets its old ids back. It then runs in private namespaces, in which the restart has
  // every capability.
  bool keep_ids = false;
  // Connected to the process, if any, that meanwhile compares the image's copies of libraries with
  // the files on disk.
  Channel comparison_channel;
  // The journal as the initial checks found it. The process that rolls files back reads it again.
  FoundJournal journal;

  // Maps a saved path to its present path. The job's directory or its $TMPDIR may have moved.
  Relocation relocation() const;
  String relocate(Text path) const { return relocation()(path); }
};

}  // namespace cr
