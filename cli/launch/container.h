// Runs `ckpt run -- apptainer exec IMAGE PROGRAM` as `apptainer exec IMAGE ckpt run -- PROGRAM`:
//
//   ckpt -> apptainer -> supervisor -> keeper -> leader
//
// The first process stays outside. It passes signals and requests to the supervisor, and deals with
// Slurm, whose commands a container seldom has.
#pragma once

#include "cli/launch/launch.h"

namespace cr {

// The hidden option with which the supervisor is told to create a file if the job is evicted. The
// exit status would not tell an eviction from a program that exits with the same number.
inline constexpr const char* kEvictionFileOption = "eviction-file";

// Returns once the container has ended.
Result<JobEnd> run_in_container(const JobContext& context, const Launch& launch);

}  // namespace cr
