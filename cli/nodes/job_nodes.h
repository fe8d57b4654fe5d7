// JobNodes is the head supervisor's hold on the rest of a job that spans nodes: the coordinator,
// and through it the agents and their parts.
#pragma once

#include "ckpt/state/kind/restore_context.h"
#include "cli/nodes/messages.h"
#include "supervisor/supervisor.h"

namespace cr {

class JobNodes {
 public:
  JobNodes() = default;
  JobNodes(const JobNodes&) = delete;
  JobNodes& operator=(const JobNodes&) = delete;
  ~JobNodes() { ignore(end_other_parts()); }

  // Each of these returns once all agents are there, and have been told to start or to resume their
  // parts. `options` are those that this run was given. Both set the context's supervisor and
  // agent_descriptor.
  Status start(JobContext& context, std::span<const Option> options);
  Status resume(RestoreContext& restore_context, std::span<const Option> options);

  // An RDMA device or the like on any of the nodes.
  const String& device() const { return device_; }

  // Ends the other parts, and waits for that. If the job has failed on another node, that failure
  // replaces `end`, since the head may only have seen its effects.
  Result<JobEnd> finish(Result<JobEnd> end);
  // Slurm's name for the node of that failure.
  const String& failed_node() const { return failed_node_; }

 private:
  Status launch(JobContext& context, PartStart start, const RestoreContext* restore_context);
  Status await_agent(Bytes& answer);
  Status end_other_parts();

  int coordinator_ = 0;
  Channel agent_;
  String device_;
  String failed_node_;
};

// Every part calls this between opening its image and checking it.
Status agree_on_shared_files(RestoreContext& restore_context);

}  // namespace cr
