// What the runtime does before the program's first instruction: resume a job, join one, or begin
// one.
#pragma once

#include <cstdint>

namespace cr {

// Whether this copy of the runtime is libckpt.so, or libckpt.a inside the program.
enum class RuntimeForm : uint8_t { kLibrary, kInProgram };

// libc has not run its constructors yet, so `environ` is not set.
void start_runtime(RuntimeForm form, int argc, char** argv, char** environment);

}  // namespace cr
