// The view of a restart that restore code works on: the image, its snapshot and the new context.
#pragma once

#include "ckpt/protocol/barriers.h"
#include "ckpt/state/kind/found_journal.h"
#include "ckpt/state/paths/moved_directories.h"
#include "ckpt/state/snapshot/snapshot.h"
#include "ckpt/sys/channel.h"

namespace cr {

// A content of the image that was found to equal its part of a file on disk, and the identity of
// that file at the time.
struct UnchangedFile {
  ContentId content = kNoContent;
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t changed_at = 0;  // The file's ctime, in nanoseconds.

  bool operator==(const UnchangedFile&) const = default;

  template <class V>
  void fields(V& v) {
    v(1, "content", content);
    v(2, "device", device);
    v(3, "inode", inode);
    v(4, "changed_at", changed_at);
  }
};

struct RestoreContext {
  ImageReader image;
  Snapshot snapshot;
  // The context of the resumed job. `snapshot.context` is that of the saved job.
  JobContext context;
  // The job gets its old ids back. Unless that is by pid cycling, it then runs in private
  // namespaces, in which the restart has every capability.
  bool keep_ids = false;
  bool cycles_pids = false;
  int keeper = 0;  // The keeper's id, if the job keeps its ids.
  // In a restart in place, the channel on which the keeper reports how the image's copies of
  // libraries compare with the files on disk. Otherwise not open.
  Channel comparison_channel;
  // If the image is an older one that --keep has kept, the names of those that are newer, beginning
  // with the job's own image. They need not exist.
  Vector<String> newer_images;
  // The journal as the initial checks found it. The process that rolls files back reads it again.
  FoundJournal journal;
  // The libraries that the keeper has compared and verified for all processes, sorted by content.
  Vector<UnchangedFile> unchanged_files;
  // The ids of the kinds whose finish() has nothing to do for this image.
  Vector<uint32_t> kinds_without_finish;
  FilePlan shared_files;  // If the job spans nodes.

  bool has_namespaces() const { return keep_ids && !cycles_pids; }
  // Maps a saved path to its present path. The job's directory or its $TMPDIR may have moved.
  Relocation relocation() const;
  String relocate(Text path) const { return relocation()(path); }
};

}  // namespace cr
