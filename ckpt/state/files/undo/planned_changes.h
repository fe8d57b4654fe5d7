// Works out from the journal what a restart would undo, without changing anything.
#pragma once

#include "ckpt/state/files/undo/find_journal.h"

namespace cr {

struct PlannedChange {
  enum Action : uint8_t {
    kRemove,     // The job has created the file.
    kBringBack,  // The job has deleted or replaced the file.
    kRenameBack,
    kCutBack,          // The job has only appended to the file.
    kRewrite,          // The job has overwritten or cut off old bytes.
    kResetAttributes,  // The job has set only the mode or the modification time.
    kLeave,            // Someone else has changed the file too.
  };

  Action action = kLeave;
  String path;         // The path at the time of the job's change. For a rename, the earlier path.
  uint64_t inode = 0;  // Set for a file whose bytes are rolled back.
};

// Returns the changes in the order in which the job made them, once for each path and action.
Vector<PlannedChange> plan_changes(const RestoreContext& restore_context,
                                   const FoundJournal& journal);

Text action_name(PlannedChange::Action action);

// Refuses the restart if the journal shows a change that cannot be undone, unless --allow files is
// given.
Status check_undo(const RestoreContext& restore_context, const FoundJournal& journal);

}  // namespace cr
