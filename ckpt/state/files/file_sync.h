// An image counts on the data that the job has written so far, so that data is synced before the
// image is committed. The kernel reports a failed write only once, and a checkpoint's sync may be
// what it reports it to. The journal then keeps the error until the job closes the file.
#pragma once

#include "ckpt/journal/log.h"
#include "ckpt/state/capture.h"

namespace cr {

// Adds what the job has changed and closed since the last image to what is to be synced.
void add_changed_files(Capture& capture);

// While the job is stopped. Refuses a job that has yet to learn of a failed write. Then it syncs
// the files on file servers, whose errors the job's close() would otherwise miss, and drops those.
Status sync_remote_files(Capture& capture, const journal::Log& log);

// Once the job runs again. Each of `file_systems` is any file on one that is synced as a whole.
Status sync_files(std::span<const Fd> files, std::span<const Fd> file_systems,
                  const journal::Log& log);

}  // namespace cr
