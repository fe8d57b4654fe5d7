// Decides which process forks which at a restart. A process can enter an existing session only by
// inheriting it. So a process whose parent is in another session was either forked before that
// parent's setsid(), or adopted. To recreate an adoption, a temporary process in the right session,
// the orphan helper, forks the process and then exits, which leaves the orphan to its saved parent.
#pragma once

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

// Stands for the keeper where an index into the plan is expected.
inline constexpr size_t kKeeper = SIZE_MAX;

struct PlannedFork {
  enum class Role : uint8_t {
    kProcess,         // A process of the job.
    kSessionFounder,  // Recreates a session whose leader has exited, and forks helpers in it.
    kOrphanHelper,    // Forks processes and exits, so that `adopter` inherits them.
  };

  Role role = Role::kProcess;
  int id = 0;                  // The pid that the new process gets.
  size_t forked_by = kKeeper;  // An index into the plan, as `adopter` is.
  bool leads_session = false;
  bool precedes_session = false;  // Forked before `forked_by` calls setsid().
  size_t adopter = kKeeper;       // For an orphan helper: the final parent of its children.
};

// The plan begins with one entry for each of `processes`, in the same order, and the founders and
// orphan helpers follow. A process whose session cannot be recreated is simply forked by its
// parent. An orphan helper gets an id for which `is_free` returns true.
Vector<PlannedFork> plan_forks(std::span<const Process> processes, FunctionRef<bool(int)> is_free);

// Numbers the entries of the plan in preorder, and returns for each the range of its own number and
// those of its descendants.
Vector<Range> number_subtrees(std::span<const PlannedFork> plan);

}  // namespace cr
