// Recognises MPI jobs that reach beyond the processes that ckpt can save.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

bool is_mpi_launcher(Text program_name);

// For a program such as srun, whose tasks are some daemon's children.
Error refuse_remote_starter(Text who);

}  // namespace cr
