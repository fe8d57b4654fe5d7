#include "runtime/wrappers/launch.h"

#include <alloca.h>
#include <fcntl.h>
#include <unistd.h>

#include <bit>

#include "ckpt/job/request.h"
#include "ckpt/job/supervisor_link.h"
#include "ckpt/state/files/epoch_start.h"
#include "ckpt/sys/stack_text.h"
#include "runtime/files/attachment.h"
#include "runtime/signals/triggers.h"
#include "runtime/wrappers/files/spawn_actions.h"
#include "runtime/wrappers/waits.h"

namespace cr {
namespace {

constexpr Text kPreloadVariable = "LD_PRELOAD";
constexpr Text kRuntimeName = "libckpt.so";
constexpr size_t kAddedVariables = 4;
constexpr SignalSet kControl = signal_bit(kControlSignal);

// A trigger that the job ignores has ckpt's handler, which exec would reset to the default. A child
// of vfork() may have asked for just that.
SignalSet triggers_to_ignore() {
  SignalSet ignored = ignored_triggers();
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (has_signal(ignored, signal) && get_action(signal).handler == kDefaultHandler) {
      ignored &= ~signal_bit(signal);
    }
  }
  return ignored;
}

// For a program that has no runtime to be told of them.
int while_ignoring(SignalSet signals, FunctionRef<int()> start) {
  if (signals == 0) return start();
  const int signal = std::countr_zero(signals) + 1;
  const KernelAction ignore{.handler = kIgnoreHandler};
  KernelAction previous;
  sys(SYS_rt_sigaction, signal, &ignore, &previous, sizeof(SignalSet));
  const int result = while_ignoring(signals & ~signal_bit(signal), start);
  // Otherwise another thread is here too, and will put the handler back.
  if (previous.handler != kIgnoreHandler) set_action(signal, previous);
  // The exec has failed, and the timer's signal may have been dropped meanwhile.
  if (signal == kControlSignal) send_request_to_thread(own_tid(), {RequestKind::kRecheck});
  return result;
}

std::optional<Text> value_if_named(Text entry, Text name) {
  if (!entry.starts_with(name) || entry.size() == name.size() || entry[name.size()] != '=') {
    return std::nullopt;
  }
  entry.remove_prefix(name.size() + 1);
  return entry;
}

// Writes the variable with `runtime`, which may be empty, in place of any other copy. It keeps its
// place in the list, since sanitizers must come first. False if the list is empty.
bool write_preload(char* out, Text list, Text runtime) {
  out += kPreloadVariable.copy(out, Text::npos);
  char separator = '=';
  const auto add = [&](Text library) {
    if (library.empty()) return;
    *out++ = std::exchange(separator, ':');
    out += library.copy(out, Text::npos);
  };
  while (!list.empty()) {
    const Text library(list.data(), std::min(list.find_first_of(": "), list.size()));
    list.remove_prefix(std::min(library.size() + 1, list.size()));
    const bool ours =
        base_name(library).starts_with(kRuntimeName) || library == job.runtime_library;
    add(ours ? std::exchange(runtime, {}) : library);
  }
  add(runtime);
  *out = '\0';
  return separator != '=';
}

int with_runtime(char* const* environment, ProgramKind kind, const char* unblock_entry,
                 FunctionRef<int(char* const*)> start) {
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) count++;
  auto** entries = static_cast<const char**>(alloca((count + kAddedVariables + 1) * sizeof(char*)));
  const char** next = entries;
  Text preloaded;
  for (const char* entry : std::span(environment, count)) {
    if (const std::optional<Text> list = value_if_named(entry, kPreloadVariable)) {
      preloaded = *list;
    } else if (!value_if_named(entry, kMembershipVariable) &&
               !value_if_named(entry, kUnblockVariable) &&
               !value_if_named(entry, kJournalVariable)) {
      *next++ = entry;
    }
  }

  const Text runtime = kind == ProgramKind::kForeign ? "" : job.runtime_library;
  auto* preload =
      static_cast<char*>(alloca(kPreloadVariable.size() + preloaded.size() + runtime.size() + 3));
  if (write_preload(preload, preloaded, runtime)) *next++ = preload;
  *next++ = job.membership_entry.data();
  *next++ = unblock_entry;
  if (const char* journal = journal_variable_entry()) *next++ = journal;
  *next = nullptr;
  return start(const_cast<char* const*>(entries));
}

void announce_unprotected(int pid) {
  tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kUnprotected, pid);
}

SignalWishes wishes_in(const posix_spawnattr_t& attributes) {
  SignalWishes wishes{.spawns = true};
  short flags = 0;
  sigset_t set;
  posix_spawnattr_getflags(&attributes, &flags);
  posix_spawnattr_getsigmask(&attributes, &set);
  if ((flags & POSIX_SPAWN_SETSIGMASK) != 0) wishes.mask = signals_in(set);
  posix_spawnattr_getsigdefault(&attributes, &set);
  if ((flags & POSIX_SPAWN_SETSIGDEF) != 0) wishes.defaults = signals_in(set);
  return wishes;
}

}  // namespace

int launch(const char* name, FunctionRef<ProgramKind()> find_kind, char* const* environment,
           SignalWishes wishes, FunctionRef<int(const Launch&)> start) {
  if (!job.active) return start({environment, 0});
  const SignalsBlocked control_blocked(kControl);
  const bool joins_job = job.runtime_library[0] != '\0';
  ProgramKind kind = find_kind();
  // The library may be out of reach, as in a container. Nothing would unblock the triggers then.
  if (joins_job && kind == ProgramKind::kEnterable &&
      sys(SYS_faccessat, AT_FDCWD, job.runtime_library, R_OK) < 0) {
    kind = ProgramKind::kClosed;
  }
  const bool has_runtime = joins_job && kind == ProgramKind::kEnterable;
  const SignalSet ignored = triggers_to_ignore() & ~wishes.defaults;
  // Without the runtime, blocking would last only until the program sets its mask. glibc's spawn
  // has the child ignore the control signal already.
  const SignalSet shield = wishes.spawns || kind == ProgramKind::kMissing ? 0 : kControl;
  // A child that a trigger killed before its exec had failed would pass for a started program.
  const bool spawn_fails =
      wishes.spawns && kind == ProgramKind::kMissing && !wishes.may_find_another;
  const SignalSet carried = kControl | (has_runtime || spawn_fails ? job.membership.triggers() : 0);
  const bool is_unprotected =
      !has_runtime && (kind != ProgramKind::kMissing || wishes.may_find_another);
  if (is_unprotected && !wishes.spawns) announce_unprotected(own_pid());
  if (is_unprotected && kind != ProgramKind::kMissing) note_unobserved_program(name);
  const auto start_with = [&](char* const* entries) {
    return while_ignoring(has_runtime ? 0 : ignored | shield, [&] {
      return start({entries, carried, is_unprotected});
    });
  };
  if (!joins_job) return start_with(environment);

  change_signal_mask(SIG_BLOCK, carried);
  const SignalSet wanted = wishes.mask.value_or(control_blocked.previous());
  StackText<64> unblock;
  unblock.add(kUnblockVariable).add("=").add_number(kControl | (carried & ~wanted), 16);
  if (has_runtime && ignored != 0) unblock.add(":").add_number(ignored, 16);
  return with_runtime(environment, kind, unblock.c_str(), start_with);
}

int spawn(Lookup lookup, pid_t* pid, const char* program, const posix_spawn_file_actions_t* actions,
          const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment) {
  const bool search = lookup == Lookup::kInPath;
  const auto next = search ? CR_NEXT(posix_spawnp, kInLibc, "GLIBC_2.15")
                           : CR_NEXT(posix_spawn, kInLibc, "GLIBC_2.15");
  SignalWishes wishes =
      attributes != nullptr ? wishes_in(*attributes) : SignalWishes{.spawns = true};
  wishes.may_find_another = actions != nullptr && program != nullptr &&
                            (search ? is_command_relative(program) : program[0] != '/');
  return launch(
      program,
      [&] { return search ? kind_of_command(program) : kind_of_program(AT_FDCWD, program); },
      environment, wishes,
      [&](const Launch& how) {
        posix_spawnattr_t changed;
        if (wishes.mask) {
          // glibc takes the control signal out of this mask, but has the child ignore it.
          changed = *attributes;
          const sigset_t mask = to_sigset(*wishes.mask | how.carried);
          posix_spawnattr_setsigmask(&changed, &mask);
        }
        pid_t child = 0;
        const int error = record_spawn_actions(actions, [&] {
          return next(&child, program, actions, wishes.mask ? &changed : attributes, arguments,
                      how.environment);
        });
        if (error != 0) return error;
        if (how.is_unprotected) announce_unprotected(child);
        if (pid != nullptr) *pid = child;
        return 0;
      });
}

}  // namespace cr
