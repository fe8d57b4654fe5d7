#include "cli/launch/put_back.h"

#include <map>
#include <set>

#include "ckpt/journal/directory.h"
#include "ckpt/state/files/undo/planned_changes.h"
#include "ckpt/state/files/undo/undo.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/strict_lookups.h"

namespace cr {
namespace {

Vector<String>* heard_problems = nullptr;

bool exists(const String& path) { return status_of(path, AT_SYMLINK_NOFOLLOW).ok(); }

// The undo's own messages speak of a checkpoint, so only its warnings are kept.
Status undo_quietly(RestoreContext& restore_context, ChangeReport& report,
                    Vector<String>& problems) {
  const int log = log_descriptor();
  heard_problems = &problems;
  const auto listener = set_problem_listener(
      [](Text /*prefix*/, Text message) { heard_problems->emplace_back(message); });
  const AtScopeExit speak_again([&] {
    set_log_descriptor(log);
    set_problem_listener(listener);
    heard_problems = nullptr;
  });
  set_log_descriptor(-1);
  const StrictLookups strict;
  FoundJournal& journal = restore_context.journal;
  const WriterChecks writer_checks(restore_context, journal);
  const String directory = displaced_directory(restore_context.context.image);
  DisplacedFiles displaced(directory);
  Undo undo{journal, writer_checks, displaced, report};
  Status undone = undo_epochs(undo, restore_context, journal.epochs);
  report.summarize(directory);
  return undone;
}

}  // namespace

std::optional<journal::Epoch> find_first_epoch(const String& image) {
  for (const String& directory : journal::list_epochs(journal::directory_of(image))) {
    Result<journal::Epoch> epoch = journal::Epoch::read(directory);
    if (epoch.ok() && epoch->header().facts.run == 0 && epoch->predecessor().empty())
      return std::move(*epoch);
  }
  return std::nullopt;
}

PutBack put_files_back(JobContext context) {
  const std::optional<journal::Epoch> first = find_first_epoch(context.image);
  if (!first) return {};  // The job has not started.
  context.journal = first->directory();
  context.origin.id = first->header().facts.job;
  context.temporary_directory = first->note(journal::NoteKind::kTemporaryDirectory);
  context.temporary_link = cat(kTemporaryLinkPrefix, Hex{context.origin.id}, kTemporaryLinkSuffix);
  remove_directory_links(context);
  RestoreContext restore_context{ImageReader::none(context.image), {.context = context}, context};
  const FoundJournal& journal = restore_context.journal = find_journal(restore_context);

  PutBack result;
  if (journal.epochs.empty() || !journal.refusal.empty())
    result.problems.push_back(journal.refusal.empty() ? "the journal is gone" : journal.refusal);
  for (const journal::Epoch& epoch : journal.epochs) {
    for (const String& program : epoch.notes(journal::NoteKind::kUnobservedProgram)) {
      const String problem = cat("ckpt cannot see what ", quote(program), " has done to files");
      if (std::ranges::count(result.problems, problem) == 0) result.problems.push_back(problem);
    }
  }
  std::map<String, bool> existed;
  std::set<String> made;
  for (const PlannedChange& change : plan_changes(restore_context, journal)) {
    if (change.action == PlannedChange::kLeave) continue;
    const bool is_first = existed.try_emplace(change.path, exists(change.path)).second;
    if (is_first && change.action == PlannedChange::kRemove) made.insert(change.path);
  }
  ChangeReport report;
  if (const Status undone = undo_quietly(restore_context, report, result.problems); !undone.ok()) {
    result.problems.push_back(undone.error().message);
    result.is_unfinished = true;
  }
  for (const auto& [path, at_end] : existed) {
    const bool at_start = exists(path);
    if (report.has_left(path)) continue;
    if (made.contains(path) ? at_end && !at_start : at_start || at_end)
      result.files.push_back({!at_start ? "created" : at_end ? "changed" : "deleted", path});
  }
  return result;
}

}  // namespace cr
