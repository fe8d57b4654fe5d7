// The environment that holds glibc and the common numerical libraries to a --cpu level.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// The variables to set before the program is executed. Empty if `environment` already holds it to
// `level`, so that a program which executes itself again with them does so only once.
Result<Vector<Option>> cpu_level_variables(CpuLevel level, Environment environment);

}  // namespace cr
