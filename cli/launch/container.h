// Runs `ckpt run -- apptainer exec IMAGE PROGRAM` as `apptainer exec IMAGE ckpt run -- PROGRAM`:
//
//   ckpt -> apptainer -> supervisor -> keeper -> leader
//
// The first process stays outside. It passes signals and requests to the supervisor, and deals with
// Slurm, whose commands a container seldom has.
#pragma once

#include "cli/launch/launch.h"

namespace cr {

// Hidden options of the supervisor in the container. The first begins the names of files by which
// it reports how the job ended, since a program may itself exit with 85 or 86. The second stands
// for the container's image and options, which are part of the job's identity.
inline constexpr const char* kReportOption = "report-prefix";
inline constexpr const char* kContainerOption = "container-id";
inline constexpr Text kReportEvicted = "evicted", kReportWrongHost = "wrong-host";

// Runs the container, and ends this process as the job ended.
Error run_in_container(const JobContext& context, const Launch& launch);

// For the supervisor in the container.
void report_to_outside(Text prefix, Text outcome);

}  // namespace cr
