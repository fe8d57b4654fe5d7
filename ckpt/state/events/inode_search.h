// Finds the paths of inodes. fdinfo gives only the inode of an inotify watch, and opening a file by
// handle needs privileges. So the file system is searched, outward from the job's directories.
#pragma once

#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

struct SoughtInode {
  uint64_t inode = 0;
  uint64_t device = 0;   // As inotify's fdinfo prints it; see kernel_device_number().
  String path;           // Empty until the file is found.
  bool deleted = false;  // The job has the file open, but no path leads to it.
};

// Fills in the paths that it can find within ten seconds. `sought` must be sorted by inode.
void search_inodes(const CaptureContext& capture, std::span<SoughtInode> sought);

}  // namespace cr
