// A checkpoint reads the job's sockets, terminals and message queues by emptying and refilling
// them. This class keeps the job from running while data is out of those queues.
//
// The work is done by a child of the saver, which shares the saver's memory and descriptor table.
// If the saver is killed, the child finishes, and until then it keeps the members' channels open.
// Members are told when the work begins and ends, and end the job if the channel closes in between.
// The saver does the work itself if it cannot start the child, or if its DescriptorStore is in use.
#pragma once

#include "ckpt/state/kind/stopped_job.h"
#include "runtime/saver/stop_tree.h"

namespace cr {

class QueueGuard final : public StoppedJob {
 public:
  QueueGuard(std::span<const TreeMember> members, const DescriptorStore& store)
      : members_(members), store_(store) {}

  Status run_guarded(FunctionRef<Status()> work) override;
  Status replace_socket(const SocketReplacement& replacement) override;
  Status tell_members(SaverMessage type) const;

 private:
  Status run_between_notices(FunctionRef<Status()> work) const;

  std::span<const TreeMember> members_;
  const DescriptorStore& store_;
};

}  // namespace cr
