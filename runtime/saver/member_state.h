// Asks each stopped member for its Process record, and for duplicates of its descriptors.
#pragma once

#include "ckpt/state/snapshot/capture_context.h"
#include "runtime/member/helper_process.h"
#include "runtime/saver/stop_tree.h"

namespace cr {

// The /proc/PID/mem and pagemap of a member, or of its memory fork. Not open for a zombie.
struct MemberMemory {
  StoredFd memory;
  StoredFd pagemap;
};

struct MemberStates {
  // These three are in the members' order.
  Vector<Process> processes;
  Vector<LiveProcess> live;
  Vector<MemberMemory> memories;
  Vector<StoredFd> duplicates;  // Owns the duplicates in `live`.
};

Result<MemberStates> collect_member_state(std::span<const TreeMember> members, int keeper,
                                          const Inheritance& inherited, DescriptorStore& store,
                                          MemoryBudget& budget);

// Has every member but the leader leave a memory fork, and returns the forks' memory in the
// members' order.
Result<Vector<MemberMemory>> fork_members_memory(std::span<const TreeMember> members);

}  // namespace cr
