// An inotify watch names only an inode, and turning that into a path takes privileges. So the
// files are looked for, outward from where the job works.
#pragma once

#include "ckpt/state/capture.h"

namespace cr {

struct SoughtInode {
  uint64_t inode = 0;
  uint64_t device = 0;  // As inotify prints it.
  String path;
  bool deleted = false;  // The job has it open, but no path leads to it.
};

// Fills in the paths that it finds within a few seconds. `sought` is in order of inode.
void search_inodes(const Capture& capture, std::span<SoughtInode> sought);

}  // namespace cr
