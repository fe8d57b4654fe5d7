// Finds the journal that belongs to an image, and decides where the resumed job keeps its journal.
#pragma once

#include "ckpt/state/kind/restore_context.h"

namespace cr {

FoundJournal find_journal(const RestoreContext& restore_context);

// Maps the paths in an epoch's records to their present paths.
Relocation relocation_of(const journal::Epoch& epoch, const JobContext& context);

// Waits for an earlier run of the job that was just killed to exit. Fails if that run goes on and a
// restart would change its files. Call find_journal() again afterwards, since the run may have
// added to the journal.
Status wait_for_earlier_run(const RestoreContext& restore_context, const FoundJournal& journal);

// A part is killed when its job has lost its claim, but may take a while to die on its old node.
// Returns whether it had to wait.
bool wait_for_dying_part(const FoundJournal& journal);

}  // namespace cr
