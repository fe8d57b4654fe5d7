#include "runtime/startup/start.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/auxv.h>

#include "ckpt/job/scheduler.h"
#include "ckpt/proc/stat.h"
#include "ckpt/protocol/recognition.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/forced.h"
#include "restart/restorer.h"
#include "runtime/control/after_fork.h"
#include "runtime/control/handler.h"
#include "runtime/control/joining.h"
#include "runtime/core/environment.h"
#include "runtime/core/job.h"
#include "runtime/core/run_state.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/journal_mapping.h"
#include "runtime/signals/control_signal.h"
#include "runtime/signals/triggers.h"
#include "runtime/startup/flags.h"
#include "runtime/startup/go_program.h"
#include "runtime/startup/linked_program.h"
#include "runtime/startup/loaded_objects.h"
#include "runtime/startup/python_path.h"
#include "runtime/startup/x86_64/save_area.h"
#include "runtime/wrappers/ids/thread_ids.h"
#include "runtime/wrappers/waits/signalfd_filter.h"

namespace cr {
namespace {

bool hides_flags = false;

std::optional<Membership> inherited_membership(char** environment, bool is_linked) {
  std::optional<Membership> membership =
      parse_membership(find_variable(environment, kMembershipVariable).value_or(""));
  // A job script that was submitted from inside a job inherits CKPT_JOB, but is no part of that
  // job.
  if (membership && is_linked &&
      check_ancestry(own_pid(), membership->ancestor()) != Ancestry::kDescendant)
    return std::nullopt;
  return membership;
}

Status enter_job(RuntimeForm form, int argc, char** argv, char** environment,
                 SignalSet callers_mask) {
  const bool is_linked = form == RuntimeForm::kInProgram || program_needs_library();
  run_as_restorer(environment);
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
  CR_TRY(join_job(*membership));
  job.is_slurm_client = membership->spans_nodes && argc > 0 && is_slurm_client(base_name(argv[0]));
  if (!job.is_leader() && find_variable(environment, "LD_PRELOAD"))
    loaded_library_path().copy(job.runtime_library, sizeof job.runtime_library - 1);
  hook_program_writes();
  join_journal(environment);
  return {};
}

// Whether the process has the injected runtime, beside which this one must stay inactive. Only a
// program that is not simply preloaded can have it, which spares the others a look at /proc.
bool leaves_job_to_tracer(RuntimeForm form, char** argv, char** environment) {
  if (!find_variable(environment, kMembershipVariable)) return false;
  const bool is_go = is_go_program();
  const bool is_preloaded =
      find_variable(environment, "LD_PRELOAD").value_or("").find("libckpt.so") != Text::npos;
  if (is_preloaded && !is_go) return false;
  if (look_for_marker(own_pid()) == MarkerPresence::kPresent) return true;
  // A program that is linked with the runtime calls its API.
  if (is_go && form == RuntimeForm::kLibrary && !program_needs_library())
    execute_again_under_tracer(argv, environment);
  return false;
}

}  // namespace

void start_runtime(RuntimeForm form, int argc, char** argv, char** environment) {
  const bool is_set_uid = getauxval(AT_SECURE) != 0;
  if (!is_set_uid) set_forced(find_variable(environment, "CKPT_FORCE").value_or(""));
  // A program that only serves to resume a job runs none of its own code, and needs no wrappers.
  if (is_set_uid || !is_restorer(environment)) resolve_wrapped_functions();
  if (is_set_uid) return;
  job.is_second_copy = form == RuntimeForm::kInProgram && !loaded_library_path().empty();
  hides_flags = job.is_second_copy;
  if (job.is_second_copy || leaves_job_to_tracer(form, argv, environment)) return;

  const SignalsAcrossExec signals = take_unblock_variable(environment);
  assume_ignored(signals.ignored);
  const SignalSet held_for_exec = signals.held | signal_bit(kControlSignal);
  const SignalSet mask = change_signal_mask(SIG_BLOCK, kAllSignals) & ~held_for_exec;
  job.active = true;
  job.pid = own_pid();
  note_first_vdso();
  learn_id_location();
  repair_lazy_binding(environment);
  set_control_handler(on_control_signal);
  if (const long marker = map_marker(); marker < 0) {
    log_error(system_failure(marker, "ckpt save will not recognise this process"));
  }
  if (const Status entered = enter_job(form, argc, argv, environment, mask); !entered.ok()) {
    exit_with(entered.error());
  }
  release_arena();
  install_triggers();
  // A signalfd may have come across exec, with its signals still blocked.
  if ((mask & job.membership.triggers()) != 0) may_have_signalfd = true;
  pthread_atfork(nullptr, nullptr, reset_after_fork);
  change_signal_mask(SIG_SETMASK, mask);
}

using Main = int(int, char**, char**);

// Hides ckpt's flags from main(). Every program refers to this function, which also keeps the
// linker from dropping an unused -lckpt.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
CR_EXPORT int __libc_start_main(Main* main, int argc, char** argv, void (*init)(), void (*fini)(),
                                void (*loader_fini)(), void* stack_end) {
  // Before glibc 2.34, libpthread's initialiser may have run after the runtime's. It takes the
  // control signal, and only then sets the first thread's cached id.
  if (job.active && glibc_minor_version() < 34) {
    claim_control_signal();
    learn_id_location();
  }
  offer_python_module(argv[0]);
  if (hides_flags) argv = remove_flags(argc, argv);
  const auto next =
      reinterpret_cast<decltype(&__libc_start_main)>(dlsym(RTLD_NEXT, "__libc_start_main"));
  return next(main, argc, argv, init, fini, loader_fini, stack_end);
}

}  // namespace cr
