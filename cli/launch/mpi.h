// Prepares the start of an MPI job. Such a job can be saved only if its launcher starts all ranks
// inside the job, and they use no device such as an RDMA adapter.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct MpiUse {
  bool has_launcher = false;  // The command is a launcher, or names one in an argument or a script.
  bool replaces_srun = false;  // See cli/mpi/srun_line.h.
  bool spans_nodes = false;
};

// Refuses a launcher whose ranks could not be saved. One that is only named in a script or an
// argument is not checked.
Result<MpiUse> examine_mpi_use(const String& program, const Vector<String>& command);

// Sets the variables that make the MPI library start its ranks inside the job and keep off devices.
// `device` is as in JobNodes. If `program` is srun, it becomes ckpt's own.
Status prepare_for_mpi(const MpiUse& use, const String& device, String& program);

}  // namespace cr
