// Stops every process of the job, from the top down.
#pragma once

#include "ckpt/proc/stat.h"
#include "ckpt/sys/descriptor_store.h"
#include "runtime/saver/memory_budget.h"
#include "runtime/stop/saver_protocol.h"

namespace cr {

struct TreeMember {
  int pid = 0;
  ProcessStat stat;
  Channel channel;           // Not open for a zombie.
  bool was_stopped = false;  // Job control had stopped it, and the saver has continued it.

  bool is_zombie() const { return !channel.is_open(); }
  // Waits for the member's next message, and fails if job control or a debugger stops the member.
  Status await_answer() const;
  // Receives a message of the type `expected`, or returns the error that the member has sent
  // instead.
  Result<Message> expect(SaverMessage expected) const;
};

// Adds each process to `members`, which starts with the leader; a parent precedes its children.
// After a failure the list holds the processes that have stopped, and the caller must release them.
// `timeout`, in nanoseconds, begins again whenever another process has stopped.
Status stop_tree(Vector<TreeMember>& members, int keeper, int64_t timeout, DescriptorStore& store,
                 MemoryBudget& budget);

// Stops the members again that were continued only for the checkpoint. This must precede the
// release of any member, which may be about to send them SIGCONT.
void stop_again(std::span<const TreeMember> members);

// Whether the member was stopped, and nobody but the saver has continued it since.
bool must_stop_again(const TreeMember& member);

}  // namespace cr
