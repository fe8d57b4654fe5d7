// Predicts whether the runtime will be loaded into a program that the job is about to start. It
// finds the file as exec would, and uses only the stack.
#pragma once

#include <cstdint>

namespace cr {

enum class ProgramKind : uint8_t {
  kMissing,  // The exec will fail, as it does for most directories in PATH.
  kLoadsRuntime,
  kStatic,          // These two get the injected runtime, if the keeper can trace the caller.
  kDynamicTraced,   // Linked with musl, or part of an attached job. It must not get LD_PRELOAD.
  kIgnoresPreload,  // Set-uid or unreadable. It may still pass LD_PRELOAD on.
  // 32-bit, so that its dynamic linker would reject the runtime; or the
  // launcher of a container, in which the runtime's file does not exist.
  kIncompatible,
};

// Follows #! lines. An empty path means that `directory` is a descriptor of the program itself.
ProgramKind kind_of_program(int directory, const char* path);

// Like kind_of_program(), for a name that is looked up in PATH.
ProgramKind kind_of_command(const char* name);

// Whether the result of looking up `name` in PATH depends on the current directory.
bool is_command_relative(const char* name);

}  // namespace cr
