#include "ckpt/state/files/shared_files.h"

#include "ckpt/base/sort_unique.h"
#include "ckpt/image/format/sidecar_paths.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/files/undo/merged_epoch.h"
#include "ckpt/state/files/undo/planned_changes.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {
namespace {

String merged_journal_of(const String& head_image) {
  return cat(parts_directory_of(head_image), "/.merged.journal");
}

// NFS goes on answering from its cache for up to a minute after another node has changed a file or
// a directory, unless that is opened.
void refresh_caches(const RestoreContext& restore_context) {
  const FilePlan& plan = restore_context.shared_files;
  for (const Vector<String>* paths : {&plan.changed_directories, &plan.undone_paths}) {
    for (const String& path : *paths) ignore(open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  }
}

}  // namespace

FileReport report_shared_files(const RestoreContext& restore_context) {
  const FoundJournal& journal = restore_context.journal;
  const WriterChecks writer_checks(restore_context, journal);
  FileReport report;
  for (const journal::Epoch& epoch : journal.epochs) report.epochs.push_back(epoch.directory());
  for (const String& path : journal.undone_paths) {
    if (!writer_checks.is_node_local(path)) report.undone_paths.push_back(path);
  }
  for (const PlannedChange& change : plan_changes(restore_context, journal)) {
    if (!writer_checks.is_node_local(change.path))
      report.changed_directories.emplace_back(directory_name(change.path));
  }
  report.lacks_journal = journal.coverage == JournalCoverage::kNone;
  for (const SavedFile& file : saved_files_of(restore_context.snapshot).files) {
    String path = restore_context.relocate(file.path);
    if (!file.has_name() || writer_checks.is_node_local(path)) continue;
    if (file.carried && !status_of(path).ok())
      report.changed_directories.emplace_back(nearest_existing(path));
    (file.role == FileRole::kOwn || file.temporary ? report.own_paths : report.other_paths)
        .push_back(std::move(path));
  }
  sort_and_deduplicate(report.changed_directories);
  sort_and_deduplicate(report.own_paths);
  sort_and_deduplicate(report.other_paths);
  return report;
}

Status undo_shared_files(const AgentLink& agent, const RestoreContext& restore_context,
                         const Undo& own_undo) {
  const Vector<String>& sources = restore_context.shared_files.epochs;
  if (!sources.empty() && own_undo.journal.epoch_in_use.empty()) {
    // The name ties the epoch to this image, so that only a restart of the same image goes on
    // with it.
    const String directory = cat(merged_journal_of(restore_context.context.image), '/',
                                 Hex{restore_context.image.header().checksum});
    CR_ASSIGN(journal::Epoch merged,
              merge_epochs(directory, sources, restore_context, own_undo.writer_checks));
    Undo undo{own_undo.journal, own_undo.writer_checks, own_undo.displaced, own_undo.report,
              own_undo.in_image};
    CR_TRY(undo_epochs(undo, restore_context, {&merged, 1}));
  }
  CR_TRY(agent.pass(Barrier::kUndone));
  refresh_caches(restore_context);
  return {};
}

Status roll_back_shared_files(const AgentLink& agent, const RestoreContext& restore_context,
                              const Rollback& rollback, Undo& undo) {
  for (const SavedFile& file : saved_files_of(restore_context.snapshot).files) {
    const String path = restore_context.relocate(file.path);
    if (std::ranges::binary_search(restore_context.shared_files.paths_to_roll_back, path))
      CR_TRY(rollback.restore(file, undo.displaced, undo.report));
  }
  CR_TRY(agent.pass(Barrier::kRolledBack));
  refresh_caches(restore_context);
  return {};
}

Status finish_shared_files(const AgentLink& agent, const RestoreContext& restore_context) {
  // Until every part has begun its epoch again, the merged epoch tells that the old records have
  // been undone. No part runs before the head has reached the next barrier.
  CR_TRY(agent.pass(Barrier::kEpochsStarted));
  if (restore_context.context.part.index == 0) remove_merged_epochs(restore_context.context.image);
  return {};
}

void remove_merged_epochs(const String& head_image) {
  for (const String& epoch : journal::list_epochs(merged_journal_of(head_image)))
    journal::remove_epoch(epoch);
}

}  // namespace cr
