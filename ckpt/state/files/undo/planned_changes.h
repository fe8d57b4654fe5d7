// What a restart would undo, worked out from the journal without changing anything.
#pragma once

#include "ckpt/state/restoration.h"

namespace cr {

struct PlannedChange {
  enum Action : uint8_t {
    kRemove,     // The job has created it.
    kBringBack,  // The job has deleted or replaced it.
    kRenameBack,
    kCutBack,
    kRewrite,
    kResetAttributes,
    kLeave,  // Someone else has changed it too.
  };

  Action action = kLeave;
  String path;         // As of the job's change. For a rename, the earlier name.
  uint64_t inode = 0;  // Of a file whose bytes go back.
};

// In the order in which the job made the changes, and once for each path and action.
Vector<PlannedChange> plan_changes(const Restoration& restoration, const FoundJournal& journal);

Text action_name(PlannedChange::Action action);

// Refuses a restart if the journal shows a change that it cannot take back.
Status check_undo(const Restoration& restoration, const FoundJournal& journal);

}  // namespace cr
