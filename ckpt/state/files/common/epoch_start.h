// Builds the initial contents of a new journal epoch, for a first start, a checkpoint or a restart.
#pragma once

#include "ckpt/journal/directory.h"
#include "ckpt/state/files/common/saved_file.h"

namespace cr {

// The environment variable that passes the current epoch's directory across an exec. The runtime
// removes it in the new program.
inline constexpr Text kJournalVariable = "CKPT_EPOCH";

// Returns the initial contents of an epoch in the directory `context.journal`, or in memory if that
// is empty. `saved` is empty at a first start. `locate` maps the paths in `saved` to present paths.
journal::NewEpoch describe_epoch(const JobContext& context, const SavedFiles& saved,
                                 const Relocation& locate);

// Adds the files that the job has mapped for writing, since it can change those without any call
// that a wrapper would see.
void add_mapped_files(journal::NewEpoch& epoch, const SavedFiles& saved, const Relocation& locate);

void add_predecessor(journal::NewEpoch& epoch, const journal::Epoch& predecessor);

// These two create the epoch in `context.journal`. If that fails they warn, and the job runs
// without a journal. `recreated` lists the files to which the undo has given new inodes.
bool start_first_epoch(const JobContext& context);
void start_epoch_of_resumed_job(const SavedFiles& saved, const RestoreContext& restore_context,
                                const FoundJournal& found, Vector<journal::InodeChange> recreated);

}  // namespace cr
