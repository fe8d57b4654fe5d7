// Asks each stopped member what it is, and for duplicates of its descriptors.
#pragma once

#include "ckpt/state/capture.h"
#include "runtime/helper_process.h"
#include "runtime/saver/tree.h"

namespace cr {

// Each list is in the members' order. A zombie's descriptors are not open.
struct Interviews {
  Vector<Process> processes;
  Vector<LiveProcess> live;
  Vector<Fd> pagemaps;
};

Result<Interviews> interview_members(std::span<const TreeMember> members, int keeper,
                                     const Inheritance& inherited);

// Has every member but the leader fork a snapshot, and returns their memory in the members' order.
Result<Vector<MemoryHandles>> snapshot_members(std::span<const TreeMember> members);

}  // namespace cr
