// Refuses to save MPI jobs that a restart could not resume correctly: those with ranks outside the
// job, and those that are still in MPI_Init.
#pragma once

#include "ckpt/state/snapshot/capture_context.h"

namespace cr {

Status check_mpi_job(const CaptureContext& capture);

// Sets Process::rank.
void note_ranks(CaptureContext& capture);

bool has_mpi_library(const Process& process);
bool is_mpi_launcher(Text program_name);

// The error for a program such as srun, whose tasks are children of a daemon rather than of the
// job.
Error refuse_remote_starter(Text who);

}  // namespace cr
