#include "runtime/startup/linked_program.h"

#include <algorithm>

#include "ckpt/proc/processes.h"
#include "ckpt/protocol/fifo_readers.h"
#include "ckpt/state/cpu/x86_64/cpu_variables.h"
#include "restart/restart.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/requests/requests.h"
#include "runtime/startup/flags.h"

namespace cr {
namespace {

Invocation invocation_of(const Flags& flags, Environment environment) {
  Invocation invocation{.options = options_from_environment(environment),
                        .environment = environment};
  // With -_restart, later checkpoints replace that image, whatever the environment says.
  if (flags.restart != nullptr)
    std::erase_if(invocation.options, [](const Option& option) { return option.name == "image"; });
  if (flags.image != nullptr) invocation.options.push_back({"image", flags.image});
  if (flags.relocatable) invocation.options.push_back({"here", "1"});
  return invocation;
}

Status check_same_program(const RestoreContext& restore_context, Text invoked_as) {
  const Snapshot& saved = restore_context.snapshot;
  const String own_path = read_link("/proc/self/exe").value_or({});
  if (restore_context.context.settings.allow.program ||
      base_name(own_path) == base_name(saved.processes[0].program) ||
      base_name(invoked_as) == base_name(saved.context.origin.command[0])) {
    return {};
  }
  return failure(quote(restore_context.image.path()), " is an image of ",
                 quote(base_name(saved.processes[0].program)), ", not of ",
                 quote(base_name(invoked_as)),
                 "; resume it with that program or with ckpt restart, or set CKPT_ALLOW=program");
}

// Returns only if the restart is refused.
Status restart(const char* image, const Invocation& invocation, Text invoked_as) {
  CR_ASSIGN(const Vector<int> threads, list_numbered("/proc/self/task"));
  if (threads.size() > 1) {
    return failure("a library started threads before the restart could begin; use ckpt restart ",
                   quote(image));
  }
  CR_ASSIGN(RestoreContext restore_context, open_for_restart(image, invocation));
  CR_TRY(check_same_program(restore_context, invoked_as));
  CR_TRY(check_restart(restore_context));
  return resume_here(restore_context);
}

// glibc has chosen its optimised routines already, so the program must be executed again to be
// limited to a CPU level.
Status hold_to_level(CpuLevel level, char** argv, Environment environment, SignalSet callers_mask) {
  CR_ASSIGN(const Vector<Option> variables, cpu_level_variables(level, environment));
  if (variables.empty()) return {};
  Vector<String> added{cat(kUnblockVariable, '=', Hex{~callers_mask})};
  for (const Option& variable : variables) added.push_back(cat(variable.name, '=', variable.value));
  Vector<const char*> entries;
  for (const String& entry : added) entries.push_back(entry.c_str());
  for (; *environment != nullptr; environment++) {
    Text entry = *environment;
    const Text name = take_until(entry, '=');
    if (std::none_of(variables.begin(), variables.end(),
                     [&](const Option& v) { return v.name == name; })) {
      entries.push_back(*environment);
    }
  }
  entries.push_back(nullptr);
  // The program is executed by its real path, since the kernel names the process after the last
  // part of that path.
  CR_ASSIGN(const String program, read_link("/proc/self/exe"));
  return check(sys(SYS_execve, program.c_str(), argv, entries.data()), "cannot start ",
               quote(program), " again for CKPT_CPU");
}

}  // namespace

Status start_linked_program(int argc, char** argv, char** environment, SignalSet callers_mask) {
  const Flags flags = find_flags(argc, argv);
  if (flags.incomplete != nullptr) {
    return failure(flags.incomplete, " lacks its value; write for instance -_restart job.ckpt");
  }
  const Invocation invocation = invocation_of(flags, environment);
  const Text invoked_as = argc > 0 && *argv[0] != '\0' ? argv[0] : "job";
  if (flags.restart != nullptr) return restart(flags.restart, invocation, invoked_as);

  Vector<char*> words(argv, argv + argc);
  char** const first = remove_flags(argc, words.data());
  Vector<String> command(first, first + argc);
  if (command.empty()) command.emplace_back(invoked_as);
  CR_ASSIGN(JobContext context,
            new_context(invocation, std::move(command), cat(base_name(invoked_as), ".ckpt")));
  CR_TRY(hold_to_level(context.settings.cpu, argv, environment, callers_mask));
  if (const int signal = await_fifo_readers(context.settings)) end_by_signal(signal);
  CR_TRY(redirect_streams(context.settings));
  start_journal_in_memory(context, environment);
  const RunState state{.context = std::move(context), .leader = job.pid};
  CR_TRY(adopt_run_state(state));
  schedule_checkpoints(state.context);
  return {};
}

}  // namespace cr
