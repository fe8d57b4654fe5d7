#include "runtime/start.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>

#include "ckpt/job/supervisor_link.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/proc_stat.h"
#include "restart/hosting.h"
#include "runtime/agenda.h"
#include "runtime/control.h"
#include "runtime/environment.h"
#include "runtime/files/attachment.h"
#include "runtime/flags.h"
#include "runtime/job.h"
#include "runtime/linked_program.h"
#include "runtime/loaded_objects.h"
#include "runtime/run_state.h"
#include "runtime/triggers.h"
#include "runtime/wrappers/hooks.h"
#include "runtime/wrappers/signalfd_filter.h"

namespace cr {
namespace {

bool second_copy = false;
bool hides_flags = false;

// Returns the signals that were blocked only for the sake of exec.
SignalSet take_unblock_variable(char** environment) {
  char** entry = find_entry(environment, kUnblockVariable);
  if (entry == nullptr) return 0;
  Text value = *entry + kUnblockVariable.size() + 1;
  remove_entry(entry);
  const SignalSet held = parse_unsigned(take_until(value, ':'), 16).value_or(0);
  assume_ignored(parse_unsigned(value, 16).value_or(0));
  return held;
}

std::optional<Membership> inherited_membership(char** environment, bool is_linked) {
  std::optional<Membership> membership =
      parse_membership(find_variable(environment, kMembershipVariable).value_or(""));
  // The variable may have come along with a job script that was submitted from inside a job.
  if (membership && is_linked && kinship(own_pid(), membership->ancestor()) != Kinship::kDescendant)
    return std::nullopt;
  return membership;
}

Status join_job(const Membership& membership, Environment environment) {
  job.membership = membership;
  job.membership_entry = format_membership(membership);
  if (job.pid != membership.leader || sys(SYS_getppid) != membership.keeper) {
    if (job.pid == membership.leader)
      job.membership.leader = membership.keeper;  // A namesake on another host.
    if (find_variable(environment, "LD_PRELOAD")) {
      loaded_library_path().copy(job.runtime_library, sizeof job.runtime_library - 1);
    }
    return {};
  }
  CR_ASSIGN(JobContext context, fetch_context(membership.supervisor));
  const RunState state{
      .context = std::move(context), .leader = membership.leader, .keeper = membership.keeper};
  CR_TRY(adopt_run_state(state));
  start_agenda(state.context);
  return {};
}

Status enter_job(Flavour flavour, int argc, char** argv, char** environment,
                 SignalSet callers_mask) {
  const bool is_linked = flavour == Flavour::kInProgram || program_needs_library();
  serve_as_host(environment);
  const std::optional<Membership> membership = inherited_membership(environment, is_linked);
  hides_flags = is_linked || !membership;
  if (!membership) return start_linked_program(argc, argv, environment, callers_mask);
  if (is_linked && find_flags(argc, argv).restart != nullptr) {
    return failure(
        "-_restart cannot be used inside a running job; the same ckpt run line resumes the whole "
        "job");
  }
  if (char** entry = find_entry(environment, kMembershipVariable))
    *entry = job.membership_entry.data();
  CR_TRY(join_job(*membership, environment));
  join_journal(environment);
  return {};
}

}  // namespace

void start_runtime(Flavour flavour, int argc, char** argv, char** environment) {
  const bool is_set_uid = getauxval(AT_SECURE) != 0;
  if (!is_set_uid) set_forced(find_variable(environment, "CKPT_FORCE").value_or(""));
  // None of a host's own code will run.
  if (is_set_uid || !is_host(environment)) resolve_wrapped_functions();
  if (is_set_uid) return;
  second_copy = flavour == Flavour::kInProgram && !loaded_library_path().empty();
  hides_flags = second_copy;
  if (second_copy) return;

  const SignalSet held_for_exec = take_unblock_variable(environment) | signal_bit(kControlSignal);
  const SignalSet mask = change_signal_mask(SIG_BLOCK, kAllSignals) & ~held_for_exec;
  job.active = true;
  job.pid = own_pid();
  note_first_vdso();
  claim_control_signal();
  if (const long marker = map_marker(); marker < 0) {
    log_error(system_failure(marker, "ckpt save will not recognise this process"));
  }
  if (const Status entered = enter_job(flavour, argc, argv, environment, mask); !entered.ok()) {
    exit_with(entered.error());
  }
  release_arena();
  install_triggers();
  // A signalfd may have come across exec, with its signals still blocked.
  if ((mask & job.membership.triggers()) != 0) may_have_signalfd = true;
  pthread_atfork(nullptr, nullptr, reset_after_fork);
  change_signal_mask(SIG_SETMASK, mask);
}

bool is_second_copy() { return second_copy; }

using Main = int(int, char**, char**);

// Every program refers to this function, which also keeps the linker from dropping an unused
// -lckpt. NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
CR_EXPORT int __libc_start_main(Main* main, int argc, char** argv, void (*init)(), void (*fini)(),
                                void (*loader_fini)(), void* stack_end) {
  if (hides_flags) argv = remove_flags(argc, argv);
  const auto next =
      reinterpret_cast<decltype(&__libc_start_main)>(dlsym(RTLD_NEXT, "__libc_start_main"));
  return next(main, argc, argv, init, fini, loader_fini, stack_end);
}

}  // namespace cr
