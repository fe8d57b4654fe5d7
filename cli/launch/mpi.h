// An MPI job can be saved if its launcher and all its ranks are on this node and use no device.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// At a first start of `program`, if it is an MPI launcher or a script that names one: refuses a
// launcher that would use other nodes, and steers the rest through the environment.
Status prepare_for_mpi(const String& program, const Vector<String>& command);

}  // namespace cr
