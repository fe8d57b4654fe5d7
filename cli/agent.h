// The hidden subcommand that Slurm starts on each of a job's other nodes.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

inline constexpr Text kAgentCommand = "agent";
inline constexpr Text kTaskServerCommand = "task-server";

// The only word is the path of a RunFile.
Result<int> run_agent(std::span<const String> words);

}  // namespace cr
