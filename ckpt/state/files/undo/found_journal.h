// Looks for the journal that goes with an image, and decides where the resumed job keeps its own.
#pragma once

#include "ckpt/journal/epoch.h"
#include "ckpt/state/files/moved_directories.h"

namespace cr {

struct Restoration;

// How much a restart knows of what the job has done to its files since the checkpoint.
enum class Coverage : uint8_t {
  kNone,     // There is no journal.
  kPartial,  // The job has run a program that the journal does not see.
  kEvicted,  // There is no journal, but the job exited at the checkpoint.
  kComplete,
};

struct FoundJournal {
  Vector<journal::Epoch> epochs;  // From the image's own on. Empty if there is nothing to undo.
  Coverage coverage = Coverage::kNone;
  Vector<String> warnings;
  String refusal;  // Why the journal cannot be used, unless --allow files lets the job go on.
  // An epoch of this job, in this directory, that processes have mapped.
  String epoch_in_use;
  // Where the resumed job records its changes. That is the image's own epoch if possible.
  String next_epoch;
  // The paths that the undo changes, and the inodes of the files that it writes. Both in order.
  Vector<String> undone_paths;
  Vector<uint64_t> undone_inodes;
  // The SQLite databases that someone else has changed, in order. See databases.h.
  Vector<String> shared_databases;

  // If so, a change that the journal does not explain is someone else's.
  bool knows_all_changes() const { return coverage >= Coverage::kEvicted; }
  bool is_in_shared_database(Text path) const;
  // Whether the undo changes this path or a directory above it.
  bool undoes(Text path) const;
};

FoundJournal find_journal(const Restoration& restoration);

// Maps the paths in an epoch's records to where they are now.
Relocation relocation_of(const journal::Epoch& epoch, const JobContext& context);

// Waits for a run that has just been killed to end. Refuses one that goes on, if resuming beside it
// would change its files. The journal may have to be looked for again afterwards.
Status await_release(const Restoration& restoration, const FoundJournal& journal);

}  // namespace cr
