// Asks each stopped member for its description, and for duplicates of its descriptors.
#pragma once

#include "ckpt/state/snapshot/capture_context.h"
#include "runtime/member/helper_process.h"
#include "runtime/saver/stop_tree.h"

namespace cr {

// Each list is in the members' order. A zombie's descriptors are not open.
struct MemberStates {
  Vector<Process> processes;
  Vector<LiveProcess> live;
  Vector<Fd> pagemaps;
};

Result<MemberStates> collect_member_state(std::span<const TreeMember> members, int keeper,
                                          const Inheritance& inherited);

// Has every member but the leader leave a memory fork, and returns the forks' memory in the
// members' order.
Result<Vector<MemoryHandles>> fork_members_memory(std::span<const TreeMember> members);

}  // namespace cr
