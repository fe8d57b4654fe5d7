// A checkpoint's part in the journal: it reads what the job has changed since the last image, and
// starts the epoch that the new image leads to.
#pragma once

#include "ckpt/journal/log.h"
#include "ckpt/state/files/saved_file.h"

namespace cr {

// The present epoch, and after it those of saves that failed and that of the last image.
Vector<journal::Epoch> read_open_epochs(const journal::Log& log);

// A link that keeps a deleted file is not one of that file's names. Each that is found gets a
// record in the next epoch, since the job can still write to it.
void discount_kept_links(Capture& capture, std::span<LiveFile> files);

// Once everything else is captured, and while the job is still stopped. The job moves on to the new
// epoch unless it is evicted. Sets the snapshot's `context.journal`.
Status start_next_epoch(Capture& capture, const journal::Log& log);

}  // namespace cr
