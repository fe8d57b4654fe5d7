#include "runtime/wrappers/exec/start_program.h"

#include <alloca.h>
#include <fcntl.h>
#include <unistd.h>

#include <bit>

#include "ckpt/base/stack_text.h"
#include "ckpt/protocol/request.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "runtime/core/program_link.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/signals/triggers.h"
#include "runtime/wrappers/files/spawn_actions.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"
#include "runtime/wrappers/waits/retry.h"

namespace cr {
namespace {

constexpr Text kPreloadVariable = "LD_PRELOAD";
constexpr Text kRuntimeName = "libckpt.so";
constexpr size_t kAddedVariables = 4;
constexpr SignalSet kControl = signal_bit(kControlSignal);

// Returns the triggers that the new program must ignore. A trigger that the job ignores really has
// ckpt's handler, which exec would reset to the default action. Triggers that a child of vfork()
// has itself reset to the default are left out.
SignalSet triggers_to_ignore() {
  SignalSet ignored = ignored_triggers();
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (has_signal(ignored, signal) && get_action(signal).handler == kDefaultHandler) {
      ignored &= ~signal_bit(signal);
    }
  }
  return ignored;
}

// Runs `start` with `signals` set to SIG_IGN, for a program that has no runtime to arrange that.
int while_ignoring(SignalSet signals, FunctionRef<int()> start) {
  if (signals == 0) return start();
  const int signal = std::countr_zero(signals) + 1;
  const KernelSigaction ignore{.handler = kIgnoreHandler};
  KernelSigaction previous;
  sys(SYS_rt_sigaction, signal, &ignore, &previous, sizeof(SignalSet));
  const int result = while_ignoring(signals & ~signal_bit(signal), start);
  // If the signal was already ignored, another thread is in this function and will restore the
  // handler.
  if (previous.handler != kIgnoreHandler) set_action(signal, previous);
  // If this line is reached after an exec, the exec has failed. The checkpoint timer's signal may
  // have been discarded while it was ignored.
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

// Writes an LD_PRELOAD entry for `list`, with `runtime`, which may be empty, replacing any copy of
// the runtime. The runtime keeps its position, because sanitizers must come first. Returns false if
// the resulting list is empty.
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

// Calls `start` with a copy of `environment` to which the job's variables have been added.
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

  const bool rejects_library =
      kind == ProgramKind::kIncompatible || kind == ProgramKind::kDynamicTraced;
  const Text runtime = rejects_library ? "" : job.runtime_library;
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

// Has the keeper trace the calling thread, and so the program that it starts, while this exists.
class TracedExec {
 public:
  explicit TracedExec(bool is_needed)
      : has_asked_(is_needed && !job.is_injected),
        is_traced_(has_asked_ ? ask(SupervisorQuery::Kind::kTraceExec) : is_needed) {}
  TracedExec(const TracedExec&) = delete;
  TracedExec& operator=(const TracedExec&) = delete;
  ~TracedExec() {
    if (has_asked_) ask(SupervisorQuery::Kind::kStopTracing);
  }

  bool is_traced() const { return is_traced_; }

 private:
  static bool ask(SupervisorQuery::Kind kind) {
    return ask_keeper(job.membership.supervisor, kind, own_tid()) == 1;
  }

  bool has_asked_;
  bool is_traced_;
};

SpawnOptions options_in(const posix_spawnattr_t& attributes) {
  SpawnOptions options{.spawns = true};
  short flags = 0;
  sigset_t set;
  posix_spawnattr_getflags(&attributes, &flags);
  posix_spawnattr_getsigmask(&attributes, &set);
  if ((flags & POSIX_SPAWN_SETSIGMASK) != 0) options.mask = signals_in(set);
  posix_spawnattr_getsigdefault(&attributes, &set);
  if ((flags & POSIX_SPAWN_SETSIGDEF) != 0) options.defaults = signals_in(set);
  return options;
}

}  // namespace

int start_program(const char* name, FunctionRef<ProgramKind()> find_kind, char* const* environment,
                  SpawnOptions options, FunctionRef<int(const ProgramSetup&)> start) {
  if (!job.active) return start({environment, 0});
  const SignalsBlocked control_blocked(kControl);
  const bool joins_job = job.runtime_library[0] != '\0';
  ProgramKind kind = find_kind();
  if (job.membership.is_attached() && kind == ProgramKind::kLoadsRuntime)
    kind = ProgramKind::kDynamicTraced;
  // The runtime library may be unreachable, as in a container. The program then counts as lacking
  // the runtime, since nothing would unblock the triggers in it.
  if (joins_job && kind == ProgramKind::kLoadsRuntime &&
      sys(SYS_faccessat, AT_FDCWD, job.runtime_library, R_OK) < 0) {
    kind = ProgramKind::kIgnoresPreload;
  }
  const TracedExec tracing(joins_job &&
                           (kind == ProgramKind::kStatic || kind == ProgramKind::kDynamicTraced));
  const bool has_runtime = tracing.is_traced() || (joins_job && kind == ProgramKind::kLoadsRuntime);
  const SignalSet ignored = triggers_to_ignore() & ~options.defaults;
  // A program without the runtime ignores the control signal, since blocking would last only until
  // the program sets its own mask. posix_spawn() decides on that signal's action itself.
  const SignalSet ignored_control = options.spawns || kind == ProgramKind::kMissing ? 0 : kControl;
  // Block the triggers in a spawn that is going to fail. If one killed the child before its exec
  // had failed, posix_spawn() would report success.
  const bool spawn_fails =
      options.spawns && kind == ProgramKind::kMissing && !options.may_find_another;
  const SignalSet blocked_signals =
      kControl | (has_runtime || spawn_fails ? job.membership.triggers() : 0);
  const bool is_unprotected =
      !has_runtime && (kind != ProgramKind::kMissing || options.may_find_another);
  if (is_unprotected && !options.spawns) announce_unprotected(own_pid());
  if (is_unprotected && kind != ProgramKind::kMissing) note_unobserved_program(name);
  const auto start_with = [&](char* const* entries) {
    return while_ignoring(has_runtime ? 0 : ignored | ignored_control, [&] {
      return start({entries, blocked_signals, is_unprotected});
    });
  };
  if (!joins_job) return start_with(environment);

  change_signal_mask(SIG_BLOCK, blocked_signals);
  const SignalSet wanted = options.mask.value_or(control_blocked.previous());
  // take_unblock_variable(), in runtime/control/joining.cc, reads these three fields in the new
  // program.
  StackText<64> unblock;
  unblock.add(kUnblockVariable).add("=").add_number(kControl | (blocked_signals & ~wanted), 16);
  unblock.add(":").add_number(has_runtime ? ignored : 0, 16);
  unblock.add(":").add_number(losses_kept_by_exec(), 16);
  return with_runtime(environment, kind, unblock.c_str(), start_with);
}

int spawn(Lookup lookup, pid_t* pid, const char* program, const posix_spawn_file_actions_t* actions,
          const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment) {
  program = resolve_program_link(program);
  const bool search = lookup == Lookup::kInPath;
  const auto next = search ? CR_NEXT(posix_spawnp, kInLibc, "GLIBC_2.15")
                           : CR_NEXT(posix_spawn, kInLibc, "GLIBC_2.15");
  SpawnOptions options =
      attributes != nullptr ? options_in(*attributes) : SpawnOptions{.spawns = true};
  options.may_find_another = actions != nullptr && program != nullptr &&
                             (search ? is_command_relative(program) : program[0] != '/');
  return start_program(
      program,
      [&] { return search ? kind_of_command(program) : kind_of_program(AT_FDCWD, program); },
      environment, options,
      [&](const ProgramSetup& setup) {
        posix_spawnattr_t changed;
        if (options.mask) {
          // glibc removes the control signal from this mask. Nobody sends it to a process without
          // the marker.
          changed = *attributes;
          const sigset_t mask = to_sigset(*options.mask | setup.blocked_signals);
          posix_spawnattr_setsigmask(&changed, &mask);
        }
        pid_t child = 0;
        const int error = record_spawn_actions(actions, [&] {
          return next(&child, program, actions, options.mask ? &changed : attributes, arguments,
                      setup.environment);
        });
        if (error != 0) return error;
        if (setup.is_unprotected) announce_unprotected(child);
        if (pid != nullptr) *pid = child;
        return 0;
      });
}

}  // namespace cr
