// Finds the journal that belongs to an image, and decides where the resumed job keeps its journal.
#pragma once

#include "ckpt/journal/epoch.h"
#include "ckpt/state/files/moved_directories.h"

namespace cr {

struct Restoration;

// How much a restart knows about the job's changes to files since the checkpoint.
enum class Coverage : uint8_t {
  kNone,     // There is no journal.
  kPartial,  // The job has run a program whose changes the journal cannot see.
  kEvicted,  // There is no journal, but the job exited at the checkpoint.
  kComplete,
};

struct FoundJournal {
  // The image's own epoch and its successors. Empty if there is nothing to undo.
  Vector<journal::Epoch> epochs;
  Coverage coverage = Coverage::kNone;
  Vector<String> warnings;
  // If not empty, why the journal is unusable. The restart then needs --allow files.
  String refusal;
  // The directory of an epoch of this job that running processes still have mapped, if any.
  String epoch_in_use;
  // Where the resumed job records its changes. That is the image's own epoch if possible.
  String next_epoch;
  // The paths that the undo will change, and the inodes of the files that it will write. Both
  // sorted.
  Vector<String> undone_paths;
  Vector<uint64_t> undone_inodes;
  // The SQLite databases that someone else has changed, sorted. See databases.h.
  Vector<String> shared_databases;

  // If true, a change that the journal does not explain was made by someone else.
  bool knows_all_changes() const { return coverage >= Coverage::kEvicted; }
  bool is_in_shared_database(Text path) const;
  // Whether the undo will change this path or a directory above it.
  bool undoes(Text path) const;
};

FoundJournal find_journal(const Restoration& restoration);

// Maps the paths in an epoch's records to their present paths.
Relocation relocation_of(const journal::Epoch& epoch, const JobContext& context);

// Waits for an earlier run of the job that was just killed to exit. Fails if that run goes on and a
// restart would change its files. Call find_journal() again afterwards, since the run may have
// added to the journal.
Status await_release(const Restoration& restoration, const FoundJournal& journal);

}  // namespace cr
