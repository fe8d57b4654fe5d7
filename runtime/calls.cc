#include "runtime/calls.h"

#include <ckpt.h>

#include "ckpt/sys/arena.h"
#include "ckpt/sys/futex.h"
#include "runtime/agenda.h"
#include "runtime/control.h"
#include "runtime/job.h"
#include "runtime/last_error.h"
#include "runtime/leader.h"
#include "runtime/member.h"
#include "runtime/run_state.h"
#include "runtime/triggers.h"
#include "runtime/user_hooks.h"

namespace cr {
namespace {

constexpr int64_t kPollInterval = 2 * kMillisecond;
constexpr int64_t kLongestCourtesy = 250 * kMillisecond;
constexpr int64_t kRepeatInterval = 500 * kMillisecond;

struct Call {
  bool exit = false;
  std::optional<Outcome> outcome;
};

CR_THREAD_LOCAL Call* current_call = nullptr;
FutexWord answer_count = 0;
std::atomic<Reply> last_answer = Reply::kFailed;
std::atomic<uint32_t> call_count = 0;
std::atomic<int> callers_waiting = 0;

int fail(Text reason) {
  set_last_error(reason);
  return CKPT_FAILED;
}

int call_as_leader(bool exit) {
  callers_waiting++;
  const AtScopeExit served([] { callers_waiting--; });
  for (int64_t delay = kPollInterval;; sleep_for(delay)) {
    Call call{exit};
    current_call = &call;
    const SignalSet mask = change_signal_mask(SIG_UNBLOCK, signal_bit(kControlSignal));
    const long sent = send_request_to_thread(own_tid(), {RequestKind::kCall});
    change_signal_mask(SIG_SETMASK, mask);
    current_call = nullptr;
    if (sent < 0) return fail("the user's queue of signals is full; raise ulimit -i");
    if (call.outcome == Outcome::kSaved) return CKPT_SAVED;
    if (call.outcome == Outcome::kResumed) return CKPT_RESUMED;
    if (call.outcome == Outcome::kFailed) return CKPT_FAILED;
    delay = call.outcome == Outcome::kNotYet ? std::min(2 * delay, kRepeatInterval) : kPollInterval;
  }
}

bool is_checkpoint_waiting() {
  return is_checkpoint_wanted() || has_deferred_join() || callers_waiting > 0;
}

// Nothing if the job has gone.
std::optional<int> call_as_member(bool exit) {
  const uint32_t restarts = job.membership.restart_count;
  const uint32_t answers = answer_count;
  const Request request{exit ? RequestKind::kEvict : RequestKind::kSave,
                        member_as_requester(job.pid, ++call_count)};
  set_last_error("the job's checkpoint failed; the reason is on its stderr");
  while (answer_count == answers) {
    {
      // Or a restart between the test and the request would be followed by one more checkpoint.
      const SignalsBlocked blocked;
      if (job.membership.restart_count != restarts) break;
      if (!pass_to_leader(request)) return std::nullopt;
    }
    futex_wait(answer_count, answers, kRepeatInterval);
  }
  if (job.membership.restart_count == restarts && last_answer != Reply::kSaved) return CKPT_FAILED;
  set_last_error("");
  return job.membership.restart_count == restarts ? CKPT_SAVED : CKPT_RESUMED;
}

}  // namespace

int call_for_checkpoint(bool exit) {
  reset_after_fork();  // _Fork() runs no handlers.
  if (has_turn()) return fail("a checkpoint cannot be made from one of its own hooks");
  if (has_this_thread_disabled_checkpoints()) {
    return fail("this thread has disabled checkpoints; call ckpt_enable() first");
  }
  if (job.pid != job.membership.leader) {
    if (const std::optional<int> result = call_as_member(exit)) return *result;
    if (with_run_state([](RunState& state) { return lead_with(state); }) == CKPT_FAILED)
      return CKPT_FAILED;
  }
  return call_as_leader(exit);
}

void let_waiting_checkpoint_through() {
  // The last ckpt_enable() serves a request itself, but a caller in another thread needs a gap.
  const bool would_starve =
      callers_waiting > 0 || (are_checkpoints_disabled() && is_checkpoint_waiting());
  if (!would_starve || has_this_thread_disabled_checkpoints() || has_turn()) return;
  const int64_t start = monotonic_now();
  // The clock may be behind after a restart.
  for (int64_t waited = 0; waited >= 0 && waited < kLongestCourtesy;
       waited = monotonic_now() - start) {
    if (!is_checkpoint_waiting() && !is_turn_taken()) return;
    sleep_for(kPollInterval);
  }
}

void reset_calls_after_fork() { callers_waiting = 0; }

void carry_out_call(ucontext_t& frame) {
  if (Call* call = current_call) call->outcome = serve_call(frame, call->exit);
}

void note_answer(Reply reply) {
  last_answer = reply;
  answer_count++;
  futex_wake_all(answer_count);
}

int with_run_state(FunctionRef<Status(RunState&)> work) {
  const bool in_hook = has_turn();
  for (;; sleep_for(kPollInterval)) {
    const SignalsBlocked blocked;
    if (!in_hook && !try_take_turn()) continue;
    const int result = [&] {
      Result<RunState> state = load_run_state();
      const Status status = state.ok() ? work(*state) : state.error();
      return status.ok() ? 0 : fail(status.error().message);
    }();
    release_arena();
    if (in_hook) return result;
    end_turn();
    // Another thread may have noted a request while this one had the turn.
    if (job.pid == job.membership.leader) send_request_to_thread(own_tid(), {RequestKind::kNudge});
    return result;
  }
}

Status lead_with(RunState& state) {
  const bool was_leader = job.pid == job.membership.leader;
  if (!was_leader && job.membership.supervisor != 0) {
    return failure(
        "only the first process of a job under ckpt run decides on its checkpoints, and only "
        "while it runs; use the options of ckpt run");
  }
  state.leader = job.pid;
  CR_TRY(adopt_run_state(state));
  install_triggers();
  if (!was_leader) start_agenda(state.context);
  return {};
}

}  // namespace cr
