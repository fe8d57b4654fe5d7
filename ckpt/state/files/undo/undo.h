// Undoes the file changes in the job's journal, from the newest to the oldest. A restart may be
// killed at any step, or its node may die, and the next restart then reaches the same result.
#pragma once

#include "ckpt/state/files/undo/change_report.h"
#include "ckpt/state/files/undo/displaced_files.h"
#include "ckpt/state/files/undo/recreated_inodes.h"
#include "ckpt/state/files/undo/writer_checks.h"

namespace cr {

// The state that the steps of an undo share.
struct Undo {
  const FoundJournal& journal;
  const WriterChecks& writer_checks;
  DisplacedFiles& displaced;
  ChangeReport& report;
  Vector<String> in_image;             // The paths that the image restores after the undo, sorted.
  Vector<String> changed_directories;  // Directories that have not been synced yet.
  RecreatedInodes inodes;
  // The undo is that of one part, and the merged epoch has taken care of the shared files.
  bool only_node_local = false;

  // Whether the undo must not touch the path. Warns if the reason is a shared SQLite database.
  bool must_skip(const String& path);
  // Warns that the path is left as it is, unless the image is about to restore it.
  void leave(const String& path, Text reason);
};

// Each of these undoes one record. All later records have been undone by then, so each path means
// what it meant when the record was made.
Status undo_name(Undo& undo, const EpochFiles& files, const journal::NameRecord& name);
Status undo_rename(Undo& undo, const EpochFiles& files, const journal::RenameRecord& rename);
// `epoch` is the epoch of `files`. The record gets the flag kUndoing in that epoch's log before the
// file is first changed.
Status undo_contents(Undo& undo, const EpochFiles& files, journal::Epoch& epoch,
                     const journal::FileRecord& file);

// Undoes all epochs. Afterwards only the first epoch exists, and it has nothing left to undo.
Status undo_epochs(Undo& undo, const RestoreContext& restore_context,
                   std::span<journal::Epoch> epochs);

}  // namespace cr
