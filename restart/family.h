// Forks a job's processes again with their old ids, parents, sessions and groups. All of them share
// the keeper's descriptor table at first.
#pragma once

#include "restart/crew.h"

namespace cr {

// Returns null in the keeper, and in each living process its record, once its family is complete.
// Zombies exit with their old status.
Result<const Process*> fork_family(const Snapshot& snapshot, Crew& crew);

// For the keeper, once the family is complete.
void reap_session_founders(const Snapshot& snapshot);

// For the keeper, before any process runs and could send a SIGCONT.
void stop_saved_as_stopped(const Snapshot& snapshot);

// For a process that resumes in place: leads a session or a group again if it did.
void restore_leadership(const Process& process);

// The highest id that the job uses.
int highest_id(const Snapshot& snapshot);

}  // namespace cr
