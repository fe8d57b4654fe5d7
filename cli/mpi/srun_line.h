// Slurm's own tasks are children of its daemon, where they cannot be saved. So inside a job, srun
// is ckpt under another name, and starts MPI ranks with the mpiexec of the program's MPI library.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The hidden subcommand through which each rank starts, to get the variables that srun would set.
inline constexpr Text kSrunTaskCommand = "srun-task";

// Returns the mpiexec line that does what the srun line does. The error says what stands in the
// way. Unless the job `spans_nodes`, only an MPI program is accepted.
Result<Vector<String>> translate_srun(std::span<const String> arguments, bool spans_nodes);

// If the line cannot be translated, this warns and runs Slurm's srun.
Result<int> run_srun(std::span<const String> arguments);
Result<int> run_srun_task(std::span<const String> words);

}  // namespace cr
