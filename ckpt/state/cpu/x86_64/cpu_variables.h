// The environment variables that limit glibc and common numerical libraries to a --cpu level.
#pragma once

#include "ckpt/job/settings.h"

namespace cr {

// Returns the variables to set before the program is executed. Returns none if `environment`
// already enforces `level`, so a program that re-executes itself with them does so only once.
Result<Vector<Option>> cpu_level_variables(CpuLevel level, Environment environment);

}  // namespace cr
