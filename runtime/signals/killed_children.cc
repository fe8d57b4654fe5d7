#include "runtime/signals/killed_children.h"

#include <sys/wait.h>

#include <atomic>
#include <utility>

#include "ckpt/proc/processes.h"
#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/clock.h"
#include "runtime/core/helper_thread.h"
#include "runtime/core/job.h"

namespace cr {
namespace {

constexpr int64_t kAskInterval = 10 * kMillisecond;
// A death and a trigger that are further apart have nothing to do with each other. This is longer
// than all the attempts at one checkpoint.
constexpr int64_t kSameEvent = 10 * kSecond;

struct Event {
  int signal = 0;
  int64_t time = 0;
  uint32_t run = 0;
};

CR_THREAD_LOCAL ChildWait::Result wait_result;
Event last_death;
Event last_trigger;
std::atomic<SignalSet> sent_triggers = 0;

void record(Event& event, int signal) {
  if (job.membership.supervisor != 0 || signal == 0 || has_signal(sent_triggers, signal)) return;
  const SignalsBlocked blocked;
  event = {signal, monotonic_now(), job.membership.restart_count};
  if (last_death.signal != last_trigger.signal || last_death.run != last_trigger.run ||
      std::abs(last_death.time - last_trigger.time) > kSameEvent) {
    return;
  }
  log_problem("",
              "the signal has killed a child that lacks ckpt's runtime, so the job ends without "
              "a checkpoint; to save its children too, start it with ckpt run");
  end_by_signal(signal);
}

}  // namespace

ChildWait::ChildWait() : result_(wait_result), outer_(std::exchange(wait_result, {})) {}
ChildWait::~ChildWait() { result_ = outer_; }

std::optional<int> wait_status_of(const siginfo_t& info) {
  if (info.si_code == CLD_EXITED) return W_EXITCODE(info.si_status, 0);
  if (info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED) return info.si_status;
  return std::nullopt;
}

void report_interrupted_wait() {
  const int status = wait_status_of(wait_result.info).value_or(wait_result.status);
  if (!WIFSIGNALED(status) || killing_trigger(status, job.membership.triggers()) == 0) return;
  note_child_status(status);
  // The id is 0 after waitpid(), which has returned it in a register.
  tell_keeper(job.membership.supervisor, SupervisorQuery::Kind::kReapedKilled,
              wait_result.info.si_pid);
}

void report_reaped_child(int pid, int wait_status) {
  note_child_status(wait_status);
  if (!job.active || job.membership.supervisor == 0) return;
  const bool killed = killing_trigger(wait_status, job.membership.triggers()) != 0;
  tell_keeper(job.membership.supervisor,
              killed ? SupervisorQuery::Kind::kReapedKilled : SupervisorQuery::Kind::kReaped, pid);
  for (bool is_intact = !killed; !is_intact;) {
    // The job's descriptor table may be full.
    run_in_helper_thread([&] { is_intact = is_job_intact(job.membership.supervisor); });
    if (!is_intact) sleep_for(kAskInterval);
  }
}

void note_child_status(int wait_status) {
  record(last_death, killing_trigger(wait_status, job.membership.triggers()));
}

void note_outside_trigger(int signal) { record(last_trigger, signal); }

void note_sent_trigger(int signal) { sent_triggers |= signal_bit(signal); }

}  // namespace cr
