// Describes a new epoch of the journal: for a first start, a checkpoint or a restart.
#pragma once

#include "ckpt/journal/directory.h"
#include "ckpt/state/files/saved_file.h"

namespace cr {

// Gives a new program the directory of the present epoch. The runtime removes the variable.
inline constexpr Text kJournalVariable = "CKPT_EPOCH";

// The epoch goes to `context.journal`, or only to memory if that is empty. `locate` maps the paths
// in `saved`, which is empty at a first start.
journal::NewEpoch describe_epoch(const JobContext& context, const SavedFiles& saved,
                                 const Relocation& locate);

// Adds the files that the job can change without a call, since it has them mapped for writing.
void add_mapped_files(journal::NewEpoch& epoch, const SavedFiles& saved, const Relocation& locate);

// These create the epoch `context.journal`. If that fails they warn, and the job has no journal.
bool start_first_epoch(const JobContext& context);
void start_epoch_of_resumed_job(const SavedFiles& saved, const Restoration& restoration,
                                const FoundJournal& found);

}  // namespace cr
