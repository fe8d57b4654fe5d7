// Makes a program that the job starts part of the job: preloads the runtime, passes on the job's
// variables, and keeps signals from killing the program before its runtime is ready. All of this
// may run in a child of vfork(), so it writes only to the stack.
#pragma once

#include <spawn.h>

#include <optional>

#include "ckpt/base/function_ref.h"
#include "ckpt/sys/signals.h"
#include "runtime/wrappers/exec/program_kind.h"

namespace cr {

struct ProgramSetup {
  char* const* environment;
  SignalSet blocked_signals;    // Blocked in the caller; must be so when the program starts.
  bool is_unprotected = false;  // The program will probably lack the runtime.
};

// What the job has asked of posix_spawn(). The defaults describe an exec.
struct SpawnOptions {
  bool spawns = false;            // False for an exec.
  std::optional<SignalSet> mask;  // If absent, the calling thread's mask.
  SignalSet defaults = 0;         // Signals to reset to their default action.
  bool may_find_another = false;  // A file action may chdir before a relative path is resolved.
};

// Prepares the environment and the signals, calls `start` with no checkpoint in between, and
// returns its result. `name` is used in messages.
int start_program(const char* name, FunctionRef<ProgramKind()> find_kind, char* const* environment,
                  SpawnOptions options, FunctionRef<int(const ProgramSetup&)> start);

enum class Lookup : uint8_t { kAsGiven, kInPath };

// Implements posix_spawn() and posix_spawnp().
int spawn(Lookup lookup, pid_t* pid, const char* program, const posix_spawn_file_actions_t* actions,
          const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment);

}  // namespace cr
