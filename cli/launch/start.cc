#include "cli/launch/start.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "ckpt/protocol/membership.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/protocol/tracing.h"
#include "ckpt/state/cpu/x86_64/cpu_variables.h"
#include "ckpt/state/files/common/epoch_start.h"
#include "cli/host/program.h"
#include "cli/launch/slurm_watcher.h"

namespace cr {
namespace {

// Adds the runtime to LD_PRELOAD. The user's entries stay first, because a sanitizer's library must
// be first.
void preload(const String& library) {
  const char* given = std::getenv("LD_PRELOAD");
  const Text entries = given != nullptr ? given : "";
  if (entries.find(library) != Text::npos) return;
  setenv("LD_PRELOAD", cat(entries, entries.empty() ? "" : ":", library).c_str(), 1);
}

// AddressSanitizer ends a program in which any library is loaded before its own. The check is
// needless here, because ckpt's runtime does not replace malloc.
void disable_asan_link_order_check(const String& program) {
  if (!needs_library(program, "libasan.so") && !needs_library(program, "libclang_rt.asan")) return;
  const char* given = std::getenv("ASAN_OPTIONS");
  const String options = cat(given != nullptr ? given : "", ":verify_asan_link_order=0");
  setenv("ASAN_OPTIONS", options.c_str(), 1);
}

// Applies --cpu to the environment of this process, which the job inherits.
Status apply_cpu_level(CpuLevel level) {
  CR_ASSIGN(const Vector<Option> variables, cpu_level_variables(level, environ));
  for (const Option& variable : variables) {
    if (setenv(variable.name.c_str(), variable.value.c_str(), 1) != 0) {
      return system_failure(-errno, "cannot set ", variable.name);
    }
  }
  return {};
}

Error exec_leader(const String& program, const JobContext& context, const Launch& launch) {
  // The leader may leave the process group. If that group is then killed, with the supervisor and
  // the keeper in it, the leader must die too.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Membership membership{.leader = getpid(),
                              .keeper = getppid(),
                              .supervisor = context.supervisor,
                              .evict_on = context.settings.evict_on,
                              .save_on = context.settings.save_on,
                              .io_uring = context.settings.io_uring,
                              .spans_nodes = context.spans_nodes()};
  MembershipEntry entry = format_membership(membership);
  putenv(entry.data());
  CR_ASSIGN(const bool is_traced, check_program(program));
  if (!is_traced) preload(context.runtime_library);
  if (is_traced && context.settings.no_trace)
    return failure(quote(program), " can be saved only if ckpt traces it; leave out --no-trace");
  if (is_traced && ask_keeper_until_answered(context.supervisor, SupervisorQuery::Kind::kTraceExec,
                                             getpid()) != 1)
    return failure("cannot trace ", quote(program), ": ", explain_refused_trace(getpid()));
  disable_asan_link_order_check(program);

  // Keep these signals blocked across exec. They would kill the program until the runtime has
  // installed its handlers.
  const SignalSet held = (membership.triggers() & ~launch.caller_mask) | signal_bit(kControlSignal);
  setenv(kUnblockVariable.data(), cat(Hex{held}).c_str(), 1);
  set_log_descriptor(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3));
  CR_TRY(redirect_streams(context.settings));
  set_action(SIGCHLD, launch.caller_child_action);
  change_signal_mask(SIG_SETMASK, launch.caller_mask | held);
  return execute(program, context.origin.command);
}

Result<int> fork_process() {
  const int pid = fork();
  if (pid < 0) return system_failure(-errno, "cannot start a process");
  return pid;
}

}  // namespace

Status prepare_files(JobContext& context) {
  if (context.settings.no_journal) return {};
  if (const std::optional<String> link = choose_temporary_directory(context, environ))
    setenv("TMPDIR", link->c_str(), 1);
  context.journal = journal::new_epoch_directory(context.image);
  if (start_first_epoch(context)) {
    setenv(kJournalVariable.data(), context.journal.c_str(), 1);
  } else if (context.settings.is_trial) {
    return failure("without a journal, a trial could not put the job's files back");
  }
  return {};
}

Result<JobEnd> start_job(const String& program, JobContext& context, const Launch& launch) {
  CR_TRY(apply_cpu_level(context.settings.cpu));
  start_slurm_watcher(context);
  const auto fork_keeper = [] { return fork_process(); };
  const auto start_leader = [&](SignalSet /*blocked_since_launch*/) {
    Result<int> pid = fork_process();
    if (pid.ok() && *pid == 0) exit_with(exec_leader(program, context, launch));
    return pid;
  };
  return supervise(context, {fork_keeper, start_leader});
}

}  // namespace cr
