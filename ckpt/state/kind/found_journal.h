// What a restart has learned about the job's journal. find_journal() fills it in.
#pragma once

#include "ckpt/journal/epoch.h"

namespace cr {

// How much a restart knows about the job's changes to files since the checkpoint.
enum class JournalCoverage : uint8_t {
  kNone,      // There is no journal.
  kPartial,   // The job has run a program whose changes the journal cannot see.
  kEvicted,   // There is no journal, but the job exited at the checkpoint.
  kComplete,  // The journal has seen all of the job's programs.
};

struct FoundJournal {
  // The image's own epoch and its successors. Empty if there is nothing to undo.
  Vector<journal::Epoch> epochs;
  JournalCoverage coverage = JournalCoverage::kNone;
  Vector<String> warnings;
  // If not empty, why the journal is unusable. The restart then needs --allow files.
  String refusal;
  // The directory of an epoch of this job that running processes still have mapped, if any.
  String epoch_in_use;
  // Where the image's own epoch is, or would be if the job had not been evicted.
  String own_epoch;
  // Where the resumed job records its changes. That is the image's own epoch if possible.
  String next_epoch;
  // The paths that the undo will change, and the inodes of the files that it will write. Both
  // sorted.
  Vector<String> undone_paths;
  Vector<uint64_t> undone_inodes;
  // The SQLite databases that someone else has changed, sorted. See databases.h.
  Vector<String> shared_databases;

  // If true, a change that the journal does not explain was made by someone else.
  bool knows_all_changes() const { return coverage >= JournalCoverage::kEvicted; }

  // Whether the undo will change this path or a directory above it.
  bool undoes(Text path) const;
};

}  // namespace cr
