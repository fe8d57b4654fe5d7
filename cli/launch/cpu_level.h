// --cpu at a job's first start.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "ckpt/state/x86_64/cpu_variables.h"

namespace cr {

// Changes this process's environment, which the job inherits.
inline Status hold_to_cpu_level(CpuLevel level) {
  CR_ASSIGN(const Vector<Option> variables, cpu_level_variables(level, environ));
  for (const Option& variable : variables) {
    if (setenv(variable.name.c_str(), variable.value.c_str(), 1) != 0) {
      return system_failure(-errno, "cannot set ", variable.name);
    }
  }
  return {};
}

}  // namespace cr
