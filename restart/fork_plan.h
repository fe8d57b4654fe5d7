// Decides who forks whom at a restart. A process can only inherit a session, so one whose parent is
// in another session was forked before that parent's setsid(), or was adopted. For the latter, a
// helper in the right session forks it and then exits, which leaves it to its parent.
#pragma once

#include "ckpt/state/snapshot.h"

namespace cr {

// Stands for the keeper where an index into the plan is expected.
inline constexpr size_t kKeeper = SIZE_MAX;

struct PlannedFork {
  enum class Role : uint8_t {
    kProcess,         // One of the job's.
    kSessionFounder,  // Has the id of a session whose leader has gone, and forks its helpers.
    kOrphanHelper,
  };

  Role role = Role::kProcess;
  int id = 0;
  size_t forked_by = kKeeper;
  bool leads_session = false;
  bool precedes_session = false;  // It is forked before `forked_by` makes its own session.
  size_t adopter = kKeeper;       // Of an orphan helper's children.
};

// The plan starts with the processes, in their order. A process whose session cannot be arranged is
// simply forked by its parent.
Vector<PlannedFork> plan_forks(std::span<const Process> processes);

}  // namespace cr
