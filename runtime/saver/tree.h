// Stops every process of the job, from the top down.
#pragma once

#include "ckpt/sys/proc_stat.h"
#include "runtime/protocol.h"

namespace cr {

struct TreeMember {
  int pid = 0;
  ProcessStat stat;
  Channel channel;           // Not open for a zombie.
  bool was_stopped = false;  // By job control, until the saver continued it.

  bool is_zombie() const { return channel.fd() < 0; }
  Status await_answer() const;
  // Receives the answer `expected`, or returns the member's trouble.
  Result<Message> expect(Step expected) const;
};

// `members` starts with the leader, which has stopped. Parents come to precede their children.
// Those that have joined stay in it after a failure, to be released.
Status stop_tree(Vector<TreeMember>& members, int keeper, int64_t patience);

// Stops the members again that were continued only for the checkpoint. It precedes the release of
// any member, since one may be about to continue them.
void stop_again(std::span<const TreeMember> members);

// Whether the member was stopped, and nobody but the saver has continued it since.
bool belongs_stopped(const TreeMember& member);

}  // namespace cr
