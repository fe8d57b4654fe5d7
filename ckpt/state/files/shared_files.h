// Takes the files that all nodes of a job share back to the checkpoint, once for all parts.
#pragma once

#include "ckpt/protocol/agent_link.h"
#include "ckpt/state/files/rollback.h"
#include "ckpt/state/files/undo/undo.h"

namespace cr {

// What the part reports at Barrier::kOpened.
FileReport report_shared_files(const RestoreContext& restore_context);

// Waits until the head has undone the changes of all nodes to shared files. The part's own journal
// must be undone afterwards, for the files on its own node.
Status undo_shared_files(const AgentLink& agent, const RestoreContext& restore_context,
                         const Undo& own_undo);

// Rolls back the shared files that are this part's to roll back, and waits for the other parts to
// do the same.
Status roll_back_shared_files(const AgentLink& agent, const RestoreContext& restore_context,
                              const Rollback& rollback, Undo& undo);

// Follows the start of the part's new epoch.
Status finish_shared_files(const AgentLink& agent, const RestoreContext& restore_context);

// Removes what a restart of this image has left of a merged epoch.
void remove_merged_epochs(const String& head_image);

}  // namespace cr
