// Runs the tracer's commands, the first of which starts the injected runtime.
#include <alloca.h>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/forced.h"
#include "runtime/control/after_fork.h"
#include "runtime/control/joining.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/injected/diverted_calls.h"
#include "runtime/injected/libc.h"
#include "runtime/injected/release.h"
#include "runtime/injected/signal_entry.h"
#include "runtime/injected/thread_block.h"
#include "runtime/requests/requests.h"
#include "runtime/signals/control_signal.h"
#include "runtime/wrappers/ids/thread_ids.h"
#include "runtime/wrappers/kernel_state/seccomp.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"
#include "runtime/wrappers/process_events.h"

extern "C" [[gnu::visibility("hidden")]] void cr_injected_entry();

namespace cr {
namespace {

// As x86_64/entry.S lays it out.
struct Command {
  uint64_t work_area;
  TracerCommand kind;
  SystemCall call;
  SignalSet mask;
};
static_assert(sizeof(Command) == 10 * sizeof(uint64_t));

Status enter_job(char** environment, uint64_t work_area) {
  const std::optional<Membership> membership =
      parse_membership(find_variable(environment, kMembershipVariable).value_or(""));
  if (!membership) return failure("the program has lost ", kMembershipVariable);
  // The programs that this one starts need the path of the runtime's library.
  CR_ASSIGN(const JobContext context, fetch_context(membership->supervisor));
  context.runtime_library.copy(job.runtime_library, sizeof job.runtime_library - 1);
  set_forced(context.settings.force);
  read_auxiliary_vector();
  note_first_vdso();
  learn_id_location();
  job.active = job.is_injected = true;
  install_signal_entry({address_of(cr_injected_entry), work_area});
  const long marker = map_marker();
  set_own_marker(marker);
  CR_TRY(check(marker, "cannot mark the process as a job"));
  CR_TRY(join_job(*membership));
  join_journal(environment);
  return {};
}

// A program finds the auxiliary vector by the end of its environment, so entries are removed only
// from a copy.
Trap start(const Command& command) {
  char** const given = command.call.pointer<char*>(0) + *command.call.pointer<long>(0) + 2;
  size_t count = 1;
  while (given[count - 1] != nullptr) count++;
  auto** const environment = static_cast<char**>(alloca(count * sizeof(char*)));
  std::copy_n(given, count, environment);

  const SignalsAcrossExec signals = take_unblock_variable(environment);
  for (int signal = 1; signal <= kLastSignal; signal++) {
    if (has_signal(signals.ignored, signal)) set_action(signal, {.handler = kIgnoreHandler});
  }
  Trap trap{.kind = TrapKind::kReturn};
  trap.word = signals.held;
  if (const Status entered = enter_job(environment, command.work_area); !entered.ok()) {
    log_warning("process ", job.pid, " cannot be saved: ", entered.error().message);
    leave_job();
    trap.kind = TrapKind::kRelease;
  }
  release_arena();
  return trap;
}

// The creator runs on, and may have installed more filters than the `count` that were inherited.
void inherit_filters_of(int creator, int count) {
  const SeccompFilter* filter = nullptr;
  with_thread_block(creator, [&] { filter = own_seccomp_filter(); });
  inherit_seccomp_filter(count < 0 ? filter : first_filters(filter, count));
}

// Notes what the thread has told the kernel before the runtime was there.
void adopt_own_thread(const SystemCall& arguments) {
  note_own_rseq(arguments.arguments[1], arguments.integer(2), arguments.integer(3));
  stack_t stack{};
  sys(SYS_sigaltstack, nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) == 0) note_alternate_stack(stack.ss_size);
}

Trap run(const Command& command) {
  const SystemCall& call = command.call;
  Trap done{.kind = TrapKind::kReturn};
  switch (command.kind) {
    case TracerCommand::kStart:
      done = start(command);
      adopt_own_thread(call);
      return done;
    case TracerCommand::kSystemCall:
      return make_diverted_call(call, command.mask);
    case TracerCommand::kNewThread:
      inherit_filters_of(call.integer(0), call.integer(1));
      break;
    case TracerCommand::kNewProcess:
      reset_after_fork();
      inherit_thread_block(call.integer(0));
      with_thread_block(own_tid(), [] { reset_wrappers_after_fork(); });
      break;
    case TracerCommand::kOldThread:
      adopt_own_thread(call);
      break;
    case TracerCommand::kRelease:
      leave_job();
      done.kind = TrapKind::kRelease;
      break;
  }
  done.word = 0;
  return done;
}

}  // namespace

extern "C" void cr_run_command(const Command* command, Trap* trap) {
  if (command->kind == TracerCommand::kStart) job.pid = own_pid();
  if (command->kind == TracerCommand::kNewThread) free_stale_thread_block();
  with_thread_block(own_tid(), [&] { *trap = run(*command); });
}

}  // namespace cr
