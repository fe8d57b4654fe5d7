#include "cli/report/undo_report.h"

#include "ckpt/state/kind/fd_queries.h"
#include "cli/report/layout.h"
#include "restart/older_images.h"

namespace cr {

UndoReport report_undo(const RestoreContext& restore_context) {
  const FoundJournal& found = restore_context.journal;
  UndoReport report{.changes = plan_changes(restore_context, found), .warnings = found.warnings};
  if (!found.epochs.empty()) report.journal = directory_name(found.epochs[0].directory());
  if (!found.refusal.empty()) report.warnings.push_back(found.refusal);
  if (!found.epoch_in_use.empty()) report.warnings.emplace_back("the job is still running");
  return report;
}

Result<UndoReport> report_undo(const SavedJob& job) {
  if (job.snapshot.context.journal.empty()) return UndoReport();
  CR_ASSIGN(ImageReader image, open_part(job.image.path(), raw_bytes(job.image.header())));
  RestoreContext restore_context{
      .image = std::move(image), .snapshot = job.snapshot, .context = job.snapshot.context};
  restore_context.newer_images = find_newer_images(job.image.path(), job.snapshot.context);
  JobContext& context = restore_context.context;
  context.inherited = {};
  if (!status_of(context.directory).ok()) context.directory = current_directory().value_or({});
  restore_context.journal = find_journal(restore_context);
  return report_undo(restore_context);
}

String undo_text(const UndoReport& report, bool all) {
  if (report.changes.empty() && report.warnings.empty()) return {};
  const size_t shown = rows_to_show(report.changes.size(), 10, all);
  Table table("ll");
  for (const PlannedChange& change : std::span(report.changes).first(shown)) {
    table.add({String(action_name(change.action)), printable(change.path)});
  }
  String out = cat("\nWhat a restart would do to files that have changed since\n", table.render(),
                   more_line(report.changes.size() - shown));
  for (const String& warning : report.warnings) out += cat("  Note: ", warning, ".\n");
  return out;
}

void put_undo(Json& json, const UndoReport& report) {
  json.record("undo", [&] {
    json.put("journal", report.journal);
    json.records("changes", report.changes, [&](const PlannedChange& change) {
      json.put("action", action_name(change.action));
      json.put("path", change.path);
    });
    json.put("warnings", report.warnings);
  });
}

}  // namespace cr
