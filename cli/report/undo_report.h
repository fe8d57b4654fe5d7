// What `ckpt inspect` and `ckpt verify` say of the changes that a restart would take back.
#pragma once

#include "ckpt/state/files/undo/planned_changes.h"
#include "cli/analysis/saved_job.h"
#include "cli/report/json.h"

namespace cr {

struct UndoReport {
  String journal;  // Its directory, or an empty text if there is none.
  Vector<PlannedChange> changes;
  Vector<String> warnings;
};

UndoReport report_undo(const Restoration& restoration);
// For a restart with the job's own options, in its own directory if that is still there.
Result<UndoReport> report_undo(const SavedJob& job);

// Empty if there is nothing to say.
String undo_text(const UndoReport& report, bool all);
void put_undo(Json& json, const UndoReport& report);

}  // namespace cr
