// Has Slurm start an agent on each of the job's other nodes, and admits them to the coordinator.
#pragma once

#include "cli/nodes/connection.h"
#include "cli/nodes/messages.h"

namespace cr {

// How many parts a job can have in this allocation: one for this node, and one for each other. 1 if
// this process cannot start agents, as outside Slurm or in a step.
uint32_t count_available_parts();

struct AdmittedAgent {
  Connection connection;
  Hello hello;
};

class AgentStep {
 public:
  AgentStep() = default;
  AgentStep(const AgentStep&) = delete;
  AgentStep& operator=(const AgentStep&) = delete;
  // Gives srun a moment to end by itself, and then kills it.
  ~AgentStep();

  // Returns the agents of the parts from 1 on, in order. The port is closed again by then. `head`
  // learns by which address it was reached.
  Result<Vector<AdmittedAgent>> start(const JobContext& context, Node& head);

 private:
  Status start_srun(const String& run_file, uint32_t count);
  Result<Vector<AdmittedAgent>> admit(const Fd& listener, const RunFile& run, uint32_t count);

  int srun_ = 0;
};

// The agent's side. Returns once the coordinator has shown its own secret.
Result<Connection> join_coordinator(const RunFile& run, Hello hello);

}  // namespace cr
