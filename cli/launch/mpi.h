// Prepares the start of an MPI job. Such a job can be saved only if its launcher and all its ranks
// run on this host and use no device, such as an RDMA adapter.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// Refuses srun, and an MPI launcher that would use other hosts. The hosts are not checked if the
// launcher is only named in a script or an argument. Does nothing if there is no launcher at all.
// Otherwise sets environment variables that keep the MPI library on this host and off devices.
Status prepare_for_mpi(const String& program, const Vector<String>& command);

}  // namespace cr
