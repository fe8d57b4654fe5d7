// Reports, for `ckpt inspect` and `ckpt verify`, which changes to files a restart would undo.
#pragma once

#include "ckpt/state/files/undo/planned_changes.h"
#include "cli/analysis/saved_job.h"
#include "cli/report/json.h"

namespace cr {

struct UndoReport {
  String journal;  // The journal's directory, or an empty string if there is no journal.
  Vector<PlannedChange> changes;
  Vector<String> warnings;
};

UndoReport report_undo(const RestoreContext& restore_context);
// The report for a restart with the job's own options, in the job's own directory if that still
// exists.
Result<UndoReport> report_undo(const SavedJob& job);

// Empty if there is nothing to say.
String undo_text(const UndoReport& report, bool all);
void put_undo(Json& json, const UndoReport& report);

}  // namespace cr
