// Carries the job into a program that it starts. All of this may run in a child of vfork(), so it
// writes only to the stack.
#pragma once

#include <spawn.h>

#include <optional>

#include "ckpt/sys/function_ref.h"
#include "ckpt/sys/signals.h"
#include "runtime/wrappers/program_kind.h"

namespace cr {

struct Launch {
  char* const* environment;
  SignalSet carried;  // Must be blocked when the program starts. They are in the calling thread.
  bool is_unprotected = false;  // The program will probably lack the runtime.
};

// What the job has asked of posix_spawn().
struct SignalWishes {
  bool spawns = false;            // Or else it calls exec.
  std::optional<SignalSet> mask;  // Or else the calling thread's.
  SignalSet defaults = 0;
  bool may_find_another = false;  // Its path is relative, and its actions may change directory.
};

// Calls `start`, with no checkpoint in between, and returns its result. `name` is for messages.
int launch(const char* name, FunctionRef<ProgramKind()> find_kind, char* const* environment,
           SignalWishes wishes, FunctionRef<int(const Launch&)> start);

enum class Lookup : uint8_t { kAsGiven, kInPath };

// posix_spawn() or posix_spawnp().
int spawn(Lookup lookup, pid_t* pid, const char* program, const posix_spawn_file_actions_t* actions,
          const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment);

}  // namespace cr
