#include "runtime/leader.h"

#include <sys/wait.h>

#include "ckpt/job/scheduler.h"
#include "ckpt/job/supervisor_link.h"
#include "ckpt/job/terminal.h"
#include "ckpt/state/files/moved_directories.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/pages.h"
#include "ckpt/sys/task.h"
#include "runtime/aside.h"
#include "runtime/job.h"
#include "runtime/last_error.h"
#include "runtime/member.h"
#include "runtime/report.h"
#include "runtime/run_state.h"
#include "runtime/saver/saver.h"
#include "runtime/saver_loss.h"
#include "runtime/user_hooks.h"
#include "runtime/x86_64/context.h"

namespace cr {
namespace {

constexpr size_t kSaverStackSize = 512 * kKiB;
// Well inside the 30 seconds that schedulers give.
constexpr int64_t kLongestDelay = 8 * kSecond;
constexpr int64_t kSilentHold = 4 * kSecond;

// All of it belongs to the thread that has the turn. It is too large for the stack of an
// interrupted one.
struct Progress {
  Order order;
  int64_t started = 0;
  unsigned attempts = 0;  // That have come to nothing since `delayed_since`.
  int64_t delayed_since = 0;
  std::atomic<int> writer = 0;
  bool skimming_falls_short = false;
  int64_t held_off_since = 0;  // By ckpt_disable(); 0 if no checkpoint is.
  bool has_reported_hold = false;
};

constinit Progress progress;

// The saver shares this memory, and reads the context only later.
Status check_stopped_job(JobContext& context) {
  if (!is_job_intact(context.supervisor)) {
    return not_yet(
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

Result<Verdict> save_through_saver(Pause& pause, RunState& state) {
  const int64_t patience = patience_for_attempt(progress.attempts);
  CR_TRY(stop_other_threads(pause.self, patience));
  if (have_other_threads_disabled_checkpoints()) return held_off();

  CR_ASSIGN(auto ends, Channel::pair());
  CR_ASSIGN(const Pages stack, Pages::map(kSaverStackSize));
  pause.working_memory.push_back(stack.range());
  Skim skim;
  const Order& order = progress.order;
  // Whatever has undone an attempt, the next takes the careful way.
  if (!order.exit && !order.in_foreground && !progress.skimming_falls_short &&
      progress.attempts == 0)
    pause.skim = &skim;
  Commission commission{state, order, progress.started, patience, ends.second.fd(), skim};
  const long saver =
      cr_clone(CLONE_VM | kControlSignal, stack.range().end, run_saver, &commission, nullptr);
  CR_TRY(check(saver, "cannot start a process to write the image (see ulimit -u)"));
  ends.second = Channel();
  Verdict verdict =
      serve_saver(ends.first, pause, [&] { return check_stopped_job(state.context); });

  int status = 0;
  sys_retry(SYS_wait4, saver, &status, __WALL, nullptr);
  set_log_descriptor(2);
  if (verdict.outcome == Outcome::kFailed) end_unannounced_writer();
  if (WIFEXITED(status) && WEXITSTATUS(status) == kExitFailed) {
    return failure(
        "the process that writes the image ran out of memory; raise the memory limit (ulimit -v)");
  }
  if (WIFSIGNALED(status) && verdict.outcome == Outcome::kFailed) {
    return failure("the process that writes the image was killed by signal ", WTERMSIG(status),
                   "; the job may be near its memory limit");
  }
  return verdict;
}

void give_up_if_delayed_too_long(Verdict& verdict) {
  if (verdict.outcome == Outcome::kHeldOff || progress.attempts == 0)
    progress.delayed_since = monotonic_now();
  if (verdict.outcome == Outcome::kNotYet &&
      monotonic_now() - progress.delayed_since > kLongestDelay) {
    verdict.outcome = Outcome::kFailed;
  }
}

[[noreturn]] void exit_evicted(const JobContext& context, const Verdict& verdict) {
  run_aside([&] {
    const JobLog log;
    if (context.supervisor != 0) ignore(report_eviction(context.supervisor));
    if (context.supervisor == 0) take_terminal_back(context, true);
    if (context.supervisor == 0) remove_directory_links(context);
    report_checkpoint(progress.order, true, verdict.message);
    if (context.supervisor != 0 || !context.settings.requeue) return;
    if (const Status requeued = requeue_after_eviction(context); !requeued.ok())
      log_error(requeued.error());
  });
  // If the report has not reached the supervisor, a status of 0 would pass for the job's own end.
  const int status = context.settings.exit_code;
  exit_process(context.supervisor != 0 && status == 0 ? kExitEvicted : status);
}

void report_aside(bool saved, Text message) {
  run_aside([&] {
    const JobLog log;
    report_checkpoint(progress.order, saved, message);
  });
}

Outcome lead(Pause& pause, bool& is_reported) {
  RunState state = load_run_state().value_or({});
  Result<Verdict> result = save_through_saver(pause, state);
  Verdict verdict = result.ok() ? std::move(*result) : verdict_of(result.error());
  give_up_if_delayed_too_long(verdict);
  if (verdict.outcome == Outcome::kSaved && progress.order.exit)
    exit_evicted(state.context, verdict);

  release_other_threads(pause.self);
  if (verdict.outcome != Outcome::kSaved) set_last_error(verdict.message);
  progress.writer = verdict.writer;
  if (verdict.outcome == Outcome::kFailed ||
      (verdict.outcome == Outcome::kSaved && verdict.writer == 0)) {
    report_aside(verdict.outcome == Outcome::kSaved, verdict.message);
  }
  is_reported = true;
  return verdict.outcome;
}

Outcome attempt(ucontext_t& frame, bool called, bool exit) {
  take_order(progress.order);
  const bool others_want_exit = progress.order.exit;
  progress.order.exit |= exit;
  progress.order.in_foreground = called;
  progress.started = monotonic_now();
  bool is_reported = false;
  const Outcome outcome =
      pause_process(frame, called, [&](Pause& pause) { return lead(pause, is_reported); });
  if (outcome != Outcome::kHeldOff) progress.held_off_since = 0;
  if (outcome == Outcome::kResumed) return outcome;

  if (outcome == Outcome::kNotYet || outcome == Outcome::kHeldOff) {
    progress.order.exit = others_want_exit;
    const bool others_wait = !called || others_want_exit || progress.order.requester_count != 0;
    if (others_wait) put_back(progress.order, patience_for_attempt(progress.attempts) / 4);
    progress.attempts++;
    return outcome;
  }
  // There was no memory even to reach the supervisor's log.
  if (!is_reported) report_checkpoint(progress.order, false, last_error);
  progress.attempts = 0;
  if (progress.writer == 0) note_checkpoint_ended(monotonic_now() - progress.started);
  return outcome;
}

void reap_background_writer() {
  int status = 0;
  if (progress.writer == 0 ||
      sys(SYS_wait4, progress.writer.load(), &status, __WALL | WNOHANG, nullptr) == 0)
    return;
  progress.writer = 0;
  if (WIFEXITED(status) && WEXITSTATUS(status) == kWriterNeedsFlags) {
    progress.skimming_falls_short = true;
    return put_back(progress.order, 0);
  }
  note_checkpoint_ended(monotonic_now() - progress.started);
  if (status == 0) return;
  // A writer that lives to the end makes its own report.
  if (WIFEXITED(status) && WEXITSTATUS(status) == kWriterFailed) {
    return set_last_error("a save in the background failed; the reason is on stderr");
  }
  set_last_error(
      "the process that was writing the image in the background was killed; the job may be near "
      "its "
      "memory limit");
  report_aside(false, last_error);
  release_arena();
}

bool may_begin() { return progress.writer == 0 && !are_checkpoints_disabled(); }

// This runs again each time that the keeper or `ckpt save` repeats its request.
void warn_if_held_off_too_long() {
  const int64_t now = monotonic_now();
  if (progress.held_off_since == 0) {
    progress.held_off_since = now;
    progress.has_reported_hold = false;
  }
  if (now - progress.held_off_since < kSilentHold ||
      std::exchange(progress.has_reported_hold, true)) {
    return;
  }
  run_aside([] {
    const JobLog log;
    log_warning("a checkpoint is waiting until the program calls ckpt_enable()");
  });
  release_arena();
}

// Whatever another thread noted while this one had the turn is seen here, after the turn has ended.
void finish_turn() {
  end_turn();
  siginfo_t ended{};
  const int writer = progress.writer;
  if (writer != 0 &&
      sys(SYS_waitid, P_PID, writer, &ended, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0 &&
      ended.si_pid != 0) {
    send_request_to_thread(own_tid(), {RequestKind::kNudge});
  }
  arm_agenda_timer(may_begin());
}

}  // namespace

void serve_agenda(ucontext_t& frame) {
  if (!try_take_turn()) return;
  reap_background_writer();
  if (is_checkpoint_due()) {
    const bool is_held_off = may_begin() && !is_in_vdso(interrupted_at(frame))
                                 ? attempt(frame, false, false) == Outcome::kHeldOff
                                 : are_checkpoints_disabled();
    if (is_held_off) warn_if_held_off_too_long();
  }
  finish_turn();
}

std::optional<Outcome> serve_call(ucontext_t& frame, bool exit) {
  if (!try_take_turn()) return std::nullopt;
  reap_background_writer();
  const std::optional<Outcome> outcome =
      may_begin() ? std::optional(attempt(frame, true, exit)) : std::nullopt;
  finish_turn();
  return outcome;
}

void forget_background_save() {
  progress.writer = 0;
  progress.attempts = 0;
}

}  // namespace cr
