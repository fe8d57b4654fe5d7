#include "runtime/requests/requests.h"

#include <new>

#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"

namespace cr {

constinit CheckpointStateMachine checkpoints;

namespace {

// Lets the job take a step between one checkpoint and the next.
constexpr int64_t kShortestDelay = 50 * kMicrosecond;

constinit Mutex timer_mutex;
int timer = -1;

bool create_timer() {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = kControlSignal;
  return sys(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0;
}

}  // namespace

uint64_t member_as_requester(int pid, uint32_t call_number) {
  return uint64_t{call_number} << 32 | static_cast<uint64_t>(pid) << 1;
}

void tell_requester(uint64_t requester, Reply reply, Text message) {
  if (requester % 2 != 0) return send_reply(requester, reply, message);
  if (reply == Reply::kReceived) return;
  send_request(static_cast<int>(static_cast<uint32_t>(requester) >> 1),
               {RequestKind::kAnswer, requester >> 32 << 32 | static_cast<uint64_t>(reply)});
}

void queue_request(const Request& request) {
  RequestQueue& queue = checkpoints.queue();
  if (request.kind == RequestKind::kTrigger) {
    const auto signal = static_cast<int>(request.value);
    queue.add_trigger(signal, request.sender, has_signal(job.membership.evict_on, signal),
                      monotonic_now());
  } else if (request.kind == RequestKind::kInvite) {
    queue.add_invitation();
  } else if (queue.add(request.value, request.kind == RequestKind::kEvict) && request.value != 0) {
    run_in_helper_thread([&] { tell_requester(request.value, Reply::kReceived, {}); });
  }
}

void schedule_checkpoints(const JobContext& context) {
  checkpoints.queue().schedule(context.settings, context.run_started);
  arm_request_timer(true);
}

void arm_request_timer(bool can_serve) {
  // Without the lock, a thread with an older deadline could set the timer last.
  const LockGuard locked(timer_mutex);
  const int64_t deadline = checkpoints.queue().next_deadline(can_serve);
  if (deadline == RequestQueue::kNoDeadline) return;
  if (timer < 0 && !create_timer()) {
    return log_problem(kWarningPrefix,
                       "cannot make a timer, so checkpoints will be missed; raise ulimit -i");
  }
  const int64_t expiry = std::max(deadline, monotonic_now() + kShortestDelay);
  const itimerspec setting{.it_value = to_timespec(expiry)};
  sys(SYS_timer_settime, timer, TIMER_ABSTIME, &setting, nullptr);
}

int request_timer() { return timer; }

void report_checkpoint(bool saved, Text message) {
  if (!saved) {
    // The part that has asked for the checkpoint reports its failure.
    if (!checkpoints.request().is_invitation) log_problem(kFailurePrefix, message);
  } else if (log_level() >= LogLevel::kInfo) {
    write_log_line("", message);
  }
  for (uint64_t requester : checkpoints.request().requesters()) {
    tell_requester(requester, saved ? Reply::kSaved : Reply::kFailed, message);
  }
}

void forget_requests() {
  new (&checkpoints) CheckpointStateMachine;
  new (&timer_mutex) Mutex;
  timer = -1;
}

}  // namespace cr
