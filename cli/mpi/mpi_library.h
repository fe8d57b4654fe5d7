// Finds the MPI library that a program is linked with, and the mpiexec that belongs to it. With the
// wrong mpiexec, each rank would run as a job of its own.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// MVAPICH and Intel MPI are of MPICH's family.
enum class MpiFamily : uint8_t { kMpich, kOpenMpi };

struct MpiLibrary {
  MpiFamily family;
  String path;
};

struct MpiLauncher {
  MpiFamily family;
  String path;
};

// Looks at each word that names a program, since the first may be a wrapper such as numactl.
std::optional<MpiLibrary> find_mpi_library(std::span<const String> command);

// Without a library, the value of srun's --mpi decides, or else the PATH.
Result<MpiLauncher> find_mpi_launcher(const std::optional<MpiLibrary>& library, Text plugin);

// Also looks in the current directory, as srun does. Returns an empty string if there is no such
// program.
String find_on_path(const String& name);

}  // namespace cr
