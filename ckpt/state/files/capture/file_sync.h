// Syncs the job's written files before an image is committed, because the image depends on their
// data.
//
// The kernel reports a failed write only once, and it may report it to this sync instead of to the
// job. The error is then stored in the journal, or in lost_writes() if there is no journal, until
// the job closes the file.
#pragma once

#include "ckpt/journal/log.h"
#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

// The Error::code of a sync that has found a failed write. The value is not an errno.
inline constexpr int kWriteLost = -3;

// With more files than this on local disks, one syncfs() is cheaper than an fsync() of each.
inline constexpr size_t kMaxSyncedSingly = 64;

// Adds the files that the job has changed and closed since the last image to the lists to sync.
Status add_changed_files(CaptureContext& capture);

// Syncs the files on network file systems and removes them from `capture.to_sync`. This happens
// while the job is stopped, because its close() could otherwise miss an error. Fails if the job has
// an open file with a write error that it has not seen yet.
Status sync_remote_files(CaptureContext& capture, const journal::Log& log);

// Syncs the files that sync_remote_files() has left. In a background save, the job is already
// running again. `file_systems` holds one open file on each file system that is synced as a whole.
Status sync_files(std::span<const StoredFd> files, std::span<const StoredFd> file_systems,
                  const journal::Log& log);

// Sends what the processes have written to the file server, so that all nodes of a job see the same
// content when they record it.
Status flush_to_file_servers(std::span<const LiveProcess> processes, const journal::Log& log);

}  // namespace cr
