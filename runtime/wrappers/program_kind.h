// Whether the runtime will be loaded into a program that is about to start. Uses only the stack.
#pragma once

#include <cstdint>

namespace cr {

enum class ProgramKind : uint8_t {
  kMissing,  // The call will fail, as it does for most directories in PATH.
  kEnterable,
  kClosed,   // Static, set-uid, or not to be read. It ignores LD_PRELOAD, but may pass it on.
  kForeign,  // 32-bit, or for another libc. Its loader would complain of the runtime.
};

// An empty path means the descriptor itself. Follows #! lines.
ProgramKind kind_of_program(int directory, const char* path);

// The same for a name that is looked up in PATH.
ProgramKind kind_of_command(const char* name);

// Whether what that lookup finds depends on the current directory.
bool is_command_relative(const char* name);

}  // namespace cr
