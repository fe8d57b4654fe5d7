// An SQLite database and its -journal, -wal and -shm files are only sound together. If someone else
// has changed one of them, taking another back in time would corrupt the database.
#pragma once

#include "ckpt/state/files/undo/planned_changes.h"

namespace cr {

// The path without such a suffix.
Text database_of(Text path);

// Of the databases whose companion files `plan` would change, those that have another writer.
Vector<String> find_shared_databases(const Restoration& restoration, const FoundJournal& journal,
                                     std::span<const PlannedChange> plan);

}  // namespace cr
