// Starts an MPI launcher's commands on the job's other nodes. The launcher calls ckpt-rsh in place
// of ssh. That connects to the node's task server, which is the first process of that node's part.
// Both ends are processes of the job, so a checkpoint saves a task's output that is on its way.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/protocol/membership.h"

namespace cr {

// Holds the SLURM_NODEID and the SLURMD_NODENAME of the agent on a task's node. MPICH overwrites
// those variables with the launcher's.
inline constexpr const char* kTaskNodeVariable = "_CKPT_TASK_NODE";

inline constexpr Text kRshName = "ckpt-rsh";

// The words are a host and a line for the shell, as for rsh. Returns the task's exit status.
Result<int> run_rsh(std::span<const String> words);

// The only word is the descriptor of a listening socket. Returns only on failure.
Result<int> run_task_server(std::span<const String> words);

// The runtime updates it at each restart. Outside a job it has the default values.
Membership current_membership();

}  // namespace cr
