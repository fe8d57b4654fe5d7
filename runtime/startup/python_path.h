// Makes `import ckpt` work in the job's Python programs.
#pragma once

namespace cr {

// If `program` is a Python interpreter, adds the module's directory to the end of PYTHONPATH. Other
// programs keep their environment, because a script may test whether that variable is set.
void offer_python_module(const char* program);

}  // namespace cr
