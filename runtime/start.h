// What the runtime does before the program's first instruction: resume a job, join one, or begin
// one.
#pragma once

#include <cstdint>

namespace cr {

enum class Flavour : uint8_t { kLibrary, kInProgram };

// libc has not run its constructors yet, so `environ` is not set.
void start_runtime(Flavour flavour, int argc, char** argv, char** environment);

bool is_second_copy();

}  // namespace cr
