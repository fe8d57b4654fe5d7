// The journal's part of a checkpoint: reads what the job has changed since the last image, and
// starts the epoch that belongs to the new image.
#pragma once

#include "ckpt/journal/log.h"
#include "ckpt/state/files/common/saved_file.h"

namespace cr {

// Returns the "open" epochs, which are those since the last committed image, newest first. There is
// more than one if saves have failed.
Vector<journal::Epoch> read_open_epochs(const journal::Log& log);

// The journal preserves a deleted file with a hard link. This subtracts such links from st_nlink,
// so that the file still counts as deleted. The file also gets a record in the next epoch, because
// the job can still write to it.
void subtract_journal_links(CaptureContext& capture, std::span<LiveFile> files);

// Starts the next epoch and sets the snapshot's `context.journal`. Call it after everything else is
// captured, while the job is still stopped. An evicted job does not switch to the new epoch.
Status start_next_epoch(CaptureContext& capture, const journal::Log& log);

}  // namespace cr
