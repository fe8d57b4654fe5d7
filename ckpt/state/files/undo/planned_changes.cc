#include "ckpt/state/files/undo/planned_changes.h"

#include <numeric>

#include "ckpt/state/files/undo/databases.h"
#include "ckpt/state/files/undo/old_contents.h"
#include "ckpt/sys/log.h"

namespace cr {

using namespace journal;

namespace {

using Plan = Vector<PlannedChange>;

// Whether the file is known to have been written by a process outside the job. False if a later
// rename has moved the file, since only the undo itself can then find it.
bool is_known_to_be_shared(const EpochFiles& files, const FileRecord& file, const String& path) {
  const Result<FileStatus> found = status_of(path, AT_SYMLINK_NOFOLLOW);
  return found.ok() && found->st_ino == file.facts.inode &&
         files.has_other_writer(file, path, *found);
}

void plan_name(const EpochFiles& files, const NameRecord& name, bool is_last_epoch, Plan& plan) {
  const auto* before = files.epoch().find<FileRecord>(name.facts.before);
  const auto* after = files.epoch().find<FileRecord>(name.after);
  const bool is_occupied = after != nullptr && !after->has(kGone);
  const String path = files.locate(name.path());
  if (is_occupied && is_last_epoch && after->is_new() &&
      is_known_to_be_shared(files, *after, path)) {
    plan.push_back({PlannedChange::kLeave, path});
  } else if (before != nullptr && has_changed_name(name, *before)) {
    plan.push_back({PlannedChange::kBringBack, path});
  } else if (is_occupied || name.calls_open != 0) {
    plan.push_back({PlannedChange::kRemove, path});
  }
}

void plan_file(const EpochFiles& files, const FileRecord& file, bool is_last_epoch, Plan& plan) {
  if (file.is_new() || file.has(kIgnored | kNameless | kInImage)) return;
  const String path = files.locate(file.head.text());
  if (!file.has(kWritten)) {
    if (file.has(kMtimeSet | kModeSet)) plan.push_back({PlannedChange::kResetAttributes, path});
  } else if (is_last_epoch && is_known_to_be_shared(files, file, path)) {
    plan.push_back({PlannedChange::kLeave, path});
  } else {
    const bool has_only_grown = files.kept_blocks(file).empty() && !file.has(kDataLost);
    plan.push_back({has_only_grown ? PlannedChange::kCutBack : PlannedChange::kRewrite, path,
                    file.facts.inode});
  }
}

void remove_repeats(Plan& plan) {
  Vector<size_t> order(plan.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](size_t i) { return std::pair(Text(plan[i].path), plan[i].action); };
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(key(i), i); });
  for (size_t i = order.size(); i-- > 1;) {
    if (key(order[i]) == key(order[i - 1])) plan[order[i]].path.clear();
  }
  std::erase_if(plan, [](const PlannedChange& change) { return change.path.empty(); });
}

// Returns the paths whose old data should be in the epoch but is missing or damaged.
Vector<String> find_paths_without_old_data(const EpochFiles& files) {
  const Epoch& epoch = files.epoch();
  Vector<String> lost = epoch.notes(NoteKind::kUnrecordedChange);
  for (const FileRecord* file : epoch.all<FileRecord>()) {
    if (file->is_new() || file->has(kIgnored | kNameless | kHasOtherWriter)) continue;
    if (file->has(kDataLost) || !OldContents(files, *file).is_sound())
      lost.emplace_back(file->head.text());
  }
  for (const NameRecord* name : epoch.all<NameRecord>()) {
    const auto* before = epoch.find<FileRecord>(name->facts.before);
    if (before != nullptr && before->has(kLinked) && name->calls_open == 0 &&
        epoch.find_link(*before).empty())
      lost.emplace_back(name->path());
  }
  for (String& path : lost) path = files.locate(path);
  return lost;
}

}  // namespace

Vector<PlannedChange> plan_changes(const RestoreContext& restore_context,
                                   const FoundJournal& journal) {
  Plan plan;
  if (journal.epochs.empty()) return plan;
  const WriterChecks writer_checks(restore_context, journal);
  for (const Epoch& epoch : journal.epochs) {
    const EpochFiles files(epoch, restore_context, writer_checks);
    const bool is_last = &epoch == &journal.epochs.back();
    for (const Offset offset : epoch.offsets()) {
      const RecordHead& head = epoch.head(offset);
      if (const auto* name = record_as<NameRecord>(head)) plan_name(files, *name, is_last, plan);
      if (const auto* file = record_as<FileRecord>(head)) plan_file(files, *file, is_last, plan);
      const auto* rename = record_as<RenameRecord>(head);
      if (rename == nullptr || rename->state == CallState::kFailed) continue;
      // Undoing the rename frees the new name, so the planned removal of that name is not needed.
      if (!plan.empty() && plan.back().action == PlannedChange::kRemove &&
          plan.back().path == files.locate(rename->to()))
        plan.pop_back();
      plan.push_back({PlannedChange::kRenameBack, files.locate(rename->from())});
      if (rename->facts.exchanged != 0)
        plan.push_back({PlannedChange::kRenameBack, files.locate(rename->to())});
    }
  }
  std::erase_if(plan, [&](const PlannedChange& c) { return writer_checks.is_excluded(c.path); });
  for (PlannedChange& change : plan) {
    if (is_in_shared_database(journal, change.path)) change = {PlannedChange::kLeave, change.path};
  }
  remove_repeats(plan);
  return plan;
}

Text action_name(PlannedChange::Action action) {
  constexpr Text kNames[] = {"remove",  "bring back",         "rename back", "cut back",
                             "rewrite", "reset mode or date", "leave"};
  return kNames[action];
}

Status check_undo(const RestoreContext& restore_context, const FoundJournal& journal) {
  if (restore_context.context.settings.allow.files) return {};
  if (!journal.refusal.empty()) {
    return failure(journal.refusal, ", so the job's files cannot all go back in time; start over ",
                   "with --fresh, or resume with the files as they are with --allow files");
  }
  if (journal.epochs.empty()) return {};
  const WriterChecks writer_checks(restore_context, journal);
  const Vector<String> in_image = paths_in_image(restore_context);
  for (const Epoch& epoch : journal.epochs) {
    for (const String& path :
         find_paths_without_old_data(EpochFiles(epoch, restore_context, writer_checks))) {
      // Losses of temporary files are expected, since the links that keep them stay on the old
      // node.
      if (writer_checks.is_excluded(path) || writer_checks.is_temporary(path) ||
          std::ranges::binary_search(in_image, path))
        continue;
      return failure("the job has changed ", quote(path), " since its checkpoint, and the journal ",
                     quote(directory_name(epoch.directory())), " lacks the old data; start over ",
                     "with --fresh, or resume with that file as it is with --allow files");
    }
  }
  return {};
}

}  // namespace cr
