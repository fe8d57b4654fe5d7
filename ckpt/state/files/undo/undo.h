// Takes back the changes in the job's journal, from the newest to the oldest. A restart may be
// killed at any step, or lose its node, and the next one then reaches the same end.
#pragma once

#include "ckpt/state/files/change_report.h"
#include "ckpt/state/files/displaced.h"
#include "ckpt/state/files/undo/authorship.h"

namespace cr {

// The inode that a file had, and the one that it has got by being made again.
struct NewInode {
  uint64_t then = 0;
  uint64_t now = 0;
};

// What the steps of an undo share.
struct Undo {
  const FoundJournal& journal;
  const Authorship& authorship;
  Displaced& displaced;
  ChangeReport& report;
  Vector<String> in_image;             // The paths that the image restores afterwards, in order.
  Vector<String> changed_directories;  // Not synced yet.
  Vector<NewInode> new_inodes;
  bool was_interrupted = false;  // An earlier restart has begun this undo.

  uint64_t inode_now(uint64_t recorded) const;
  uint64_t inode_then(uint64_t present) const;
  // Whether the path is not to be touched. Warns if that is because it is part of a shared
  // database.
  bool passes_over(const String& path);
  // Warns that the path stays as it is, unless the image is about to restore it.
  void leave(const String& path, Text reason);
};

// Each step finds the path as the job's next record left it, since those have been undone.
Status undo_name(Undo& undo, const EpochFiles& files, const journal::NameRecord& name);
Status undo_rename(Undo& undo, const EpochFiles& files, const journal::RenameRecord& rename);
// `epoch` is that of `files`, and is told before the file is first changed.
Status undo_contents(Undo& undo, const EpochFiles& files, journal::Epoch& epoch,
                     const journal::FileRecord& file);

// Afterwards only the first epoch is left, with nothing more to undo.
Status undo_epochs(Undo& undo, const Restoration& restoration, std::span<journal::Epoch> epochs);

}  // namespace cr
