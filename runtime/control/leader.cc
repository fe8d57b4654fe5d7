#include "runtime/control/leader.h"

#include <sys/wait.h>

#include "ckpt/job/scheduler.h"
#include "ckpt/job/terminal.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/state/paths/moved_directories.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/process_local.h"
#include "ckpt/sys/task.h"
#include "runtime/core/checkpoint_lock.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"
#include "runtime/core/job_log.h"
#include "runtime/core/last_error.h"
#include "runtime/core/run_state.h"
#include "runtime/core/x86_64/signal_frame.h"
#include "runtime/member/member.h"
#include "runtime/member/saver_death.h"
#include "runtime/requests/requests.h"
#include "runtime/requests/user_hooks.h"
#include "runtime/saver/saver.h"

namespace cr {
namespace {

using Cause = CheckpointStateMachine::Cause;

constexpr size_t kSaverStackSize = 512 * kKiB;

// The process id of the background writer, or 0.
CR_CLEARED_IN_CHILD std::atomic<int> writer = 0;
// Set for good once a background writer has found that this job needs its mappings' flags during
// the pause.
bool needs_flags_in_pause = false;

// Returns whether the job is intact. If so, the leader also notes the ids of the System V objects
// that the keeper has recorded, since the members that made them may have exited.
bool consult_keeper(uint64_t supervisor) {
  if (!is_job_intact(supervisor)) return false;
  const SystemVIds ids = fetch_system_v_ids(supervisor).value_or({});
  for (size_t type = 0; type < kIpcTypes; type++) {
    for (int id : ids.of_type[type]) note_system_v_id(static_cast<IpcType>(type), id);
  }
  return true;
}

// Runs once every process has stopped. The saver shares this memory, and reads `context` only
// after this has returned.
Status check_stopped_job(JobContext& context) {
  bool is_intact = true;
  // The job's descriptor table may be full.
  if (context.supervisor != 0)
    run_in_helper_thread([&] { is_intact = consult_keeper(context.supervisor); });
  if (!is_intact) {
    return transient_failure(
        "a process that lacks ckpt's runtime has just been killed, or the job's keeper process is "
        "stopped; ask again");
  }
  context.terminal_changes = {};
  if (context.terminal_modes.empty()) return {};
  context.terminal_changes = context.supervisor != 0
                                 ? fetch_terminal_changes(context.supervisor).value_or({})
                                 : find_terminal_changes(context);
  return {};
}

// Whether the mappings' flags may be left for the background writer to read; see deferred_flags.h.
// After a failed attempt, the retry goes without this fast path, which may have caused the failure.
// A part does not know yet whether another part has asked for an eviction.
bool may_defer_flags() {
  const CheckpointRequest& request = checkpoints.request();
  return !request.exit && !request.in_foreground && !job.membership.spans_nodes &&
         !needs_flags_in_pause && checkpoints.retries() == 0;
}

Result<AttemptResult> stop_and_run_saver(PausedProcess& paused, RunState& state) {
  const int64_t timeout = stop_timeout_for_attempt(checkpoints.retries());
  CR_TRY(stop_other_threads(paused.self, timeout));
  if (have_other_threads_disabled_checkpoints()) return checkpoints_disabled_error();

  SpareDescriptors spare;
  paused.spare_descriptors = &spare;
  CR_TRY(spare.make_room());
  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(const Pages stack, Pages::map(kSaverStackSize));
  paused.working_memory.push_back(stack.range());
  // These two variables tell the saver from the leader in their shared memory; see ProcessLocal.
  helper_stack = stack.range();
  memory_owner = own_pid();
  DeferredFlags deferred_flags;
  DeferredFlags* const deferred = may_defer_flags() ? &deferred_flags : nullptr;
  SaverArgs args{state, timeout, ends.second.fd(), log_descriptor(), deferred_flags};
  const long saver =
      cr_clone(CLONE_VM | kControlSignal, stack.range().end, run_saver, &args, nullptr);
  const AtScopeExit forget_stack([] { helper_stack = {}; });
  CR_TRY(check(saver, "cannot start a process to write the image (see ulimit -u)"));
  ends.second = Channel();
  AttemptResult result =
      serve_saver(ends.first, paused, deferred, [&] { return check_stopped_job(state.context); });

  int status = 0;
  sys_retry(SYS_wait4, saver, &status, __WALL, nullptr);
  if (result.outcome == Outcome::kFailed) kill_unannounced_writer();
  if (status != 0) unmap_savers_files(state.context.image);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kExitFailed) {
    return failure(
        "the process that writes the image ran out of memory; raise the memory limit (ulimit -v)");
  }
  if (WIFSIGNALED(status) && result.outcome == Outcome::kFailed) {
    return failure("the process that writes the image was killed by signal ", WTERMSIG(status),
                   "; the job may be near its memory limit");
  }
  return result;
}

// Without a supervisor, the leader itself does what must follow an eviction.
void clean_up_without_supervisor(const JobContext& context) {
  take_terminal_back(context, true);
  remove_directory_links(context);
}

[[noreturn]] void exit_evicted(const JobContext& context, Text summary) {
  run_with_job_log([&] {
    if (context.supervisor != 0) {
      ignore(report_eviction(context.supervisor));
    } else {
      clean_up_without_supervisor(context);
    }
    report_checkpoint(true, summary);
    if (context.supervisor != 0 || !context.settings.requeue) return;
    if (const Status requeued = requeue_after_eviction(context); !requeued.ok())
      log_error(requeued.error());
  });
  // If the report has not reached the supervisor, a status of 0 would pass for the job's own end.
  const int status = context.settings.exit_code;
  exit_process(context.supervisor != 0 && status == 0 ? kExitEvicted : status);
}

void report_attempt(Outcome outcome, Text message) {
  // A background writer reports its own result.
  if (outcome == Outcome::kFailed || (outcome == Outcome::kSaved && writer == 0)) {
    run_with_job_log([&] { report_checkpoint(outcome == Outcome::kSaved, message); });
  } else if (outcome != Outcome::kSaved && log_level() >= LogLevel::kDebug) {
    run_with_job_log([&] {
      log_debug("checkpoint: attempt ", checkpoints.retries() + 1, " ended in the ",
                name_of(checkpoints.phase()), " phase and will be repeated: ", message);
    });
  }
}

// The part of an attempt during which the leader is paused.
Outcome lead_attempt(PausedProcess& paused) {
  RunState state = load_run_state().value_or({});
  Result<AttemptResult> saved = stop_and_run_saver(paused, state);
  const AttemptResult result = saved.ok() ? std::move(*saved) : to_attempt_result(saved.error());
  const Outcome outcome = checkpoints.settle(result.outcome, monotonic_now());
  if (checkpoints.phase() == Phase::kExit) exit_evicted(state.context, result.message);

  release_other_threads(paused.self);
  if (outcome != Outcome::kSaved) set_last_error(result.message);
  writer = result.writer;
  report_attempt(outcome, result.message);
  return outcome;
}

Outcome attempt(ucontext_t& frame, Cause cause) {
  checkpoints.begin(cause, monotonic_now());
  stop_signalling_holder();
  writer = 0;
  bool has_paused = false;
  const Outcome outcome = pause_process(frame, cause != Cause::kQueue, [&](PausedProcess& paused) {
    has_paused = true;
    return lead_attempt(paused);
  });
  // A restart has replaced the state machine with an idle one.
  if (outcome == Outcome::kResumed) return outcome;
  // There was no memory even to reach the supervisor's log.
  if (!has_paused) report_checkpoint(false, last_error);
  checkpoints.end(outcome, writer != 0, monotonic_now());
  return outcome;
}

void reap_background_writer() {
  int status = 0;
  if (checkpoints.phase() != Phase::kBackground ||
      sys(SYS_wait4, writer.load(), &status, __WALL | WNOHANG, nullptr) == 0)
    return;
  writer = 0;
  const int exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  needs_flags_in_pause |= exit_code == kWriterNeedsFlags;
  checkpoints.end_background(exit_code == kWriterNeedsFlags, monotonic_now());
  if (exit_code == 0 || exit_code == kWriterNeedsFlags) return;
  // A background writer reports its own failure, unless it was killed.
  if (exit_code == kWriterLostData) note_lost_write({.error = EIO});
  if (exit_code == kWriterFailed || exit_code == kWriterLostData)
    return set_last_error("a save in the background failed; the reason is on stderr");
  set_last_error(
      "the process that was writing the image in the background was killed; the job may be near "
      "its memory limit");
  run_with_job_log([] { report_checkpoint(false, last_error); });
  release_arena();
}

bool can_begin() { return checkpoints.phase() == Phase::kIdle && !are_checkpoints_disabled(); }

bool can_serve_queue() { return can_begin() && !are_checkpoints_held(); }

// This runs again each time that the keeper or `ckpt save` repeats its request.
void warn_if_disabled_too_long() {
  if (!checkpoints.note_disabled(monotonic_now())) return;
  run_with_job_log([] {
    log_warning(
        "a checkpoint is waiting until the program ",
        are_checkpoints_disabled()
            ? "calls ckpt_enable()"
            : "returns to Python, to run its hooks; in place of os.system(), use subprocess");
  });
  release_arena();
}

// A thread that got a request, or the background writer's exit signal, while this thread held the
// lock has left the matter to this thread. So the queue and the background writer are looked at
// again after the lock is released.
void unlock_and_recheck() {
  unlock_checkpoints();
  siginfo_t ended{};
  const int pid = writer;
  if (pid != 0 &&
      sys(SYS_waitid, P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0 &&
      ended.si_pid != 0) {
    send_request_to_thread(own_tid(), {RequestKind::kRecheck});
  }
  arm_request_timer(can_serve_queue());
}

}  // namespace

void serve_requests(ucontext_t& frame) {
  if (!try_lock_checkpoints()) return;
  reap_background_writer();
  if (checkpoints.queue().is_due(monotonic_now())) {
    const bool is_disabled = can_serve_queue() && !is_in_vdso(interrupted_at(frame))
                                 ? attempt(frame, Cause::kQueue) == Outcome::kDisabled
                                 : are_checkpoints_disabled() || are_checkpoints_held();
    signal_holder();
    if (is_disabled) warn_if_disabled_too_long();
  }
  unlock_and_recheck();
}

std::optional<Outcome> serve_api_call(ucontext_t& frame, bool exit) {
  if (!try_lock_checkpoints()) return std::nullopt;
  reap_background_writer();
  std::optional<Outcome> outcome;
  if (can_begin()) outcome = attempt(frame, exit ? Cause::kApiEvict : Cause::kApiSave);
  unlock_and_recheck();
  return outcome;
}

}  // namespace cr
