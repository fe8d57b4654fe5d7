#include "runtime/control/api_calls.h"

#include <ckpt.h>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/arena.h"
#include "ckpt/sys/channel.h"
#include "ckpt/sys/futex.h"
#include "runtime/control/after_fork.h"
#include "runtime/control/leader.h"
#include "runtime/core/checkpoint_lock.h"
#include "runtime/core/job.h"
#include "runtime/core/last_error.h"
#include "runtime/core/run_state.h"
#include "runtime/member/member.h"
#include "runtime/requests/requests.h"
#include "runtime/requests/user_hooks.h"
#include "runtime/signals/control_signal.h"
#include "runtime/signals/triggers.h"

namespace cr {
namespace {

constexpr int64_t kPollInterval = 2 * kMillisecond;
constexpr int64_t kLongestYield = 250 * kMillisecond;
constexpr int64_t kRepeatInterval = 500 * kMillisecond;

struct Call {
  bool exit = false;
  std::optional<Outcome> outcome;
};

CR_THREAD_LOCAL Call* current_call = nullptr;
FutexWord answer_count = 0;
// The leader's latest answers, indexed by the call's number. Each thread must wait for its own
// answer, since the checkpoint of another thread's call may have begun before this thread called.
struct alignas(8) Answer {
  uint32_t call_number = 0;
  uint32_t is_saved = 0;
};
constinit std::atomic<Answer> answers[32];
std::atomic<uint32_t> call_count = 0;
// The leader takes a call with a known process id and number for a repeat. The numbers start again
// after an exec, and ids are reused, so each program scrambles its numbers with this random mask.
CR_CLEARED_IN_CHILD std::atomic<uint32_t> call_mask = 0;
CR_CLEARED_IN_CHILD std::atomic<int> callers_waiting = 0;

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
  return checkpoints.queue().is_waiting() || has_deferred_join() || callers_waiting > 0;
}

// The leader's answer has no room for the reason, but the supervisor has heard it.
int fail_for_leaders_reason() {
  char buffer[kLongestProblem];
  const Text problem = ask_for_last_problem(job.membership.supervisor, buffer);
  return problem.starts_with(kFailurePrefix) ? fail(problem.substr(kFailurePrefix.size()))
                                             : CKPT_FAILED;
}

// Takes part in the checkpoint that this member has held back. If the saver has moved on to
// another attempt, it asks again soon.
int join_held_checkpoint() {
  constexpr int kMostPolls = 5 * kSecond / kPollInterval;
  JoinHistory seen = joins_so_far();
  const HoldLifted lifted;
  if (const uint64_t nonce = take_deferred_join())
    send_request_to_thread(own_tid(), {RequestKind::kJoin, nonce});
  for (int polls = 0; polls < kMostPolls; polls++, sleep_for(kPollInterval)) {
    const JoinHistory now = joins_so_far();
    if (now.count == seen.count) continue;
    if (now.last == Outcome::kSaved) return CKPT_SAVED;
    if (now.last == Outcome::kResumed) return CKPT_RESUMED;
    if (now.last == Outcome::kFailed) return CKPT_FAILED;
    seen = now;
    polls = 0;
  }
  return fail("the checkpoint was given up");
}

// Returns nullopt if the job's leader has ended.
std::optional<int> call_as_member(bool exit) {
  const HoldLifted lifted;
  const uint32_t restarts = job.membership.restart_count;
  const uint32_t number = ++call_count;
  uint32_t unset = 0;
  call_mask.compare_exchange_strong(unset, static_cast<uint32_t>(random_nonce()) | 1U << 31);
  const Request request{exit ? RequestKind::kEvict : RequestKind::kSave,
                        member_as_requester(job.pid, number ^ call_mask)};
  set_last_error("the job's checkpoint failed; the reason is on its stderr");
  const std::atomic<Answer>& answer = answers[number % std::size(answers)];
  int64_t next_repeat = 0;
  for (uint32_t seen = answer_count; answer.load().call_number < number; seen = answer_count) {
    {
      // Signals are blocked, or a restart between the test and the request would be followed by one
      // more checkpoint.
      const SignalsBlocked blocked;
      if (job.membership.restart_count != restarts) break;
      if (const int64_t now = monotonic_now(); now >= next_repeat) {
        if (!pass_to_leader(request)) return std::nullopt;
        next_repeat = now + kRepeatInterval;
      }
    }
    // The control signal's handler recognises a private wait, and does not warn of its EINTR.
    const timespec timeout = to_timespec(kRepeatInterval);
    sys(SYS_futex, &answer_count, FUTEX_WAIT_PRIVATE, seen, &timeout);
  }
  if (job.membership.restart_count == restarts && answer.load().is_saved == 0)
    return fail_for_leaders_reason();
  set_last_error("");
  return job.membership.restart_count == restarts ? CKPT_SAVED : CKPT_RESUMED;
}

}  // namespace

int call_for_checkpoint(bool exit) {
  reset_after_fork();  // _Fork() runs no handlers.
  if (holds_checkpoint_lock()) return fail("a checkpoint cannot be made from one of its own hooks");
  if (has_this_thread_disabled_checkpoints()) {
    return fail("this thread has disabled checkpoints; call ckpt_enable() first");
  }
  if (!job.is_leader()) {
    if (const std::optional<int> result = call_as_member(exit)) return *result;
    if (with_run_state([](RunState& state) { return become_leader(state); }) == CKPT_FAILED)
      return CKPT_FAILED;
  }
  return call_as_leader(exit);
}

bool is_checkpoint_wanted() {
  stop_signalling_holder();
  return !are_checkpoints_disabled() && (checkpoints.queue().is_waiting() || has_deferred_join());
}

int proceed_with_checkpoint() {
  return job.is_leader() ? call_for_checkpoint(false) : join_held_checkpoint();
}

void yield_to_waiting_checkpoint() {
  // The last ckpt_enable() serves a queued request itself. But a thread that is waiting in ckpt()
  // only polls, so it needs a period in which checkpoints are enabled.
  const bool would_starve =
      callers_waiting > 0 || (are_checkpoints_disabled() && is_checkpoint_waiting());
  if (!would_starve || has_this_thread_disabled_checkpoints() || holds_checkpoint_lock()) return;
  const int64_t start = monotonic_now();
  // The clock may be behind after a restart.
  for (int64_t waited = 0; waited >= 0 && waited < kLongestYield;
       waited = monotonic_now() - start) {
    if (!is_checkpoint_waiting() && !is_checkpoint_lock_held()) return;
    sleep_for(kPollInterval);
  }
}

void handle_api_call(ucontext_t& frame) {
  if (Call* call = current_call) call->outcome = serve_api_call(frame, call->exit);
}

void note_leaders_answer(uint32_t masked_number, Reply reply) {
  const uint32_t is_saved = reply == Reply::kSaved ? 1 : 0;
  if (masked_number == 0) {
    for (std::atomic<Answer>& answer : answers) answer = {call_count, is_saved};
  } else if (const uint32_t number = masked_number ^ call_mask; number <= call_count) {
    std::atomic<Answer>& answer = answers[number % std::size(answers)];
    if (answer.load().call_number < number) answer = {number, is_saved};
  }
  answer_count++;
  sys(SYS_futex, &answer_count, FUTEX_WAKE_PRIVATE, INT_MAX);
}

int with_run_state(FunctionRef<Status(RunState&)> work) {
  const bool in_hook = holds_checkpoint_lock();
  for (;; sleep_for(kPollInterval)) {
    const SignalsBlocked blocked;
    if (!in_hook && !try_lock_checkpoints()) continue;
    const int result = [&] {
      Result<RunState> state = load_run_state();
      const Status status = state.ok() ? work(*state) : state.error();
      return status.ok() ? 0 : fail(status.error().message);
    }();
    release_arena();
    if (in_hook) return result;
    unlock_checkpoints();
    // Another thread may have queued a request while this one held the lock.
    if (job.is_leader()) send_request_to_thread(own_tid(), {RequestKind::kRecheck});
    return result;
  }
}

Status become_leader(RunState& state) {
  const bool was_leader = job.is_leader();
  if (!was_leader && job.membership.supervisor != 0) {
    return failure(
        "only the first process of a job under ckpt run decides on its checkpoints, and only "
        "while it runs; use the options of ckpt run");
  }
  state.leader = job.pid;
  CR_TRY(adopt_run_state(state));
  install_triggers();
  if (!was_leader) schedule_checkpoints(state.context);
  return {};
}

}  // namespace cr
