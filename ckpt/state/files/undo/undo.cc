#include "ckpt/state/files/undo/undo.h"

#include "ckpt/base/sort_unique.h"
#include "ckpt/journal/directory.h"
#include "ckpt/state/files/undo/databases.h"
#include "ckpt/state/paths/path_utils.h"

namespace cr {

using namespace journal;

namespace {

// Syncs the changed directories and notes in the log how far the undo has come. Steps can be
// repeated safely, but not across a rename, which changes what their paths mean. Even after a
// failed rename, a path may have a second record.
Status record_progress(Undo& undo, Epoch& epoch, Offset undone_from) {
  Vector<String> directories = std::exchange(undo.changed_directories, {});
  sort_and_deduplicate(directories);
  for (const String& path : directories) {
    sys(SYS_fsync, open_file(path, O_RDONLY | O_DIRECTORY).value_or({}).get());
  }
  CR_TRY(undo.inodes.store(epoch, undone_from));
  return epoch.mark_undone_from(undone_from);
}

// The inodes that changed at the restart with which the epoch began, unless that step is undone.
Vector<InodeChange> inode_changes_of(const Epoch& epoch) {
  Vector<InodeChange> changes;
  for (const NoteRecord* note : epoch.all<NoteRecord>()) {
    Text numbers = note->head.text();
    const auto number = [&] { return parse_unsigned(take_word(numbers)).value_or(0); };
    if (note->facts.kind == NoteKind::kEarlierInode) changes.push_back({number(), number()});
  }
  return changes;
}

Status undo_epoch(Undo& undo, const RestoreContext& restore_context, Epoch& epoch) {
  const EpochFiles files(epoch, restore_context, undo.writer_checks);
  const std::span<const Offset> offsets = epoch.offsets();
  bool has_changes = false;
  Vector<Text> directories;  // Those of the names that have been undone.
  for (auto offset = offsets.rbegin(); offset != offsets.rend(); ++offset) {
    const RecordHead& head = epoch.head(*offset);
    if (const auto* name = record_as<NameRecord>(head)) {
      const auto is_below = [&](Text directory) { return is_within(directory, name->path()); };
      // Once a symbolic link is back, the later paths below its name lead to other files.
      if (!name->link_target().empty() && std::ranges::any_of(directories, is_below))
        CR_TRY(record_progress(undo, epoch, *offset + head.size()));
      if (directories.empty() || directories.back() != directory_name(name->path()))
        directories.push_back(directory_name(name->path()));
      has_changes = true;
      CR_TRY(undo_name(undo, files, *name));
    } else if (const auto* file = record_as<FileRecord>(head)) {
      if (file->is_new() || file->has(kIgnored)) continue;
      has_changes = true;
      CR_TRY(undo_contents(undo, files, epoch, *file));
    } else if (const auto* rename = record_as<RenameRecord>(head)) {
      if (std::exchange(has_changes, false))
        CR_TRY(record_progress(undo, epoch, *offset + head.size()));
      if (rename->state == CallState::kFailed) continue;
      CR_TRY(undo_rename(undo, files, *rename));
      CR_TRY(record_progress(undo, epoch, *offset));
    }
  }
  const Vector<InodeChange> changes = inode_changes_of(epoch);
  undo.inodes.add_earlier(changes);
  return has_changes || !changes.empty() ? record_progress(undo, epoch, kFirstRecord) : Status();
}

}  // namespace

bool Undo::must_skip(const String& path) {
  if (writer_checks.is_excluded(path)) return true;
  if (only_node_local && !writer_checks.is_node_local(path)) return true;
  if (!is_in_shared_database(journal, path)) return false;
  leave(String(database_of(path)), "someone else has written to this database too");
  return true;
}

void Undo::leave(const String& path, Text reason) {
  if (writer_checks.is_temporary(path) && std::ranges::binary_search(in_image, path)) return;
  report.left(path, cat(quote(path),
                        " stays as it is, and does not go back in time with the job: ", reason));
}

Status undo_epochs(Undo& undo, const RestoreContext& restore_context, std::span<Epoch> epochs) {
  if (!epochs.empty()) CR_TRY(undo.inodes.load(epochs));
  for (size_t index = epochs.size(); index-- > 0;) {
    CR_TRY(undo_epoch(undo, restore_context, epochs[index]));
    if (index == 0) break;
    Epoch& earlier = epochs[index - 1];
    const uint32_t flags = earlier.header().flags | kClosed;
    CR_TRY(earlier.set_header_flags(flags & ~(kHasSuccessor | kEndsInEviction)));
    remove_epoch(epochs[index].directory());
  }
  return {};
}

}  // namespace cr
