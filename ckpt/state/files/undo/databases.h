// Protects SQLite databases from a partial undo. A database and its -journal, -wal and -shm files
// are consistent only together. If someone else has changed one of these files, rolling back
// another would corrupt the database.
#pragma once

#include "ckpt/state/files/undo/planned_changes.h"

namespace cr {

// Returns the path without its -journal, -wal or -shm suffix.
Text database_of(Text path);

// Returns the databases that a process outside the job has changed. Considers only databases whose
// -journal, -wal or -shm file is in `plan`.
Vector<String> find_shared_databases(const RestoreContext& restore_context,
                                     const FoundJournal& journal,
                                     std::span<const PlannedChange> plan);

// Whether the path belongs to one of `journal.shared_databases`.
bool is_in_shared_database(const FoundJournal& journal, Text path);

}  // namespace cr
