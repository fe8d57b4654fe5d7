// Finds out how the runtime came into the process. This avoids dlsym(), which calls malloc when it
// finds nothing.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

// Empty unless libckpt.so is loaded.
Text loaded_library_path();

// Whether the program was linked with libckpt.so, rather than given that library by LD_PRELOAD.
bool program_needs_library();

}  // namespace cr
