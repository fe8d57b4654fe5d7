// Puts in order the steps of a restart that each create one process or thread with an old id.
#pragma once

#include "restart/ids/pid_counter.h"
#include "restart/tree/fork_plan.h"

namespace cr {

struct Creation {
  enum class Kind : uint8_t {
    kPlannedFork,
    kThread,
    kGroupFounder,  // A temporary child that recreates a process group whose leader has exited.
  };

  Kind kind = Kind::kPlannedFork;
  int id = 0;
  size_t creator = kKeeper;  // An index into the fork plan.
  size_t child = 0;          // For kPlannedFork, the new process's index in that plan.
};

// The order is depth first, so that few restorers hold their children's memory at a time.
Vector<Creation> list_creations(std::span<const Process> processes,
                                std::span<const PlannedFork> plan);

// Sorts the result of list_creations() so that the pid counter passes the ids in as few cycles as
// the plan allows. Returns how many ids the counter has to pass.
uint64_t sort_by_pid_counter(Vector<Creation>& creations, std::span<const PlannedFork> plan,
                             PidCounter counter);

}  // namespace cr
