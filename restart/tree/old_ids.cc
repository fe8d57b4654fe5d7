#include "restart/tree/old_ids.h"

#include <sys/wait.h>

#include "ckpt/image/io/workers.h"
#include "ckpt/sys/task.h"
#include "restart/ids/namespaces.h"

namespace cr {
namespace {

// Passing this many ids takes a few seconds.
constexpr uint64_t kIdsWorthAMessage = 300'000;

void reap_unnoticed(long child, int exit_signal) {
  sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  const SignalSet signal = exit_signal != 0 ? signal_bit(exit_signal) : 0;
  const timespec at_once{};
  sys(SYS_rt_sigtimedwait, &signal, nullptr, &at_once, sizeof signal);
}

}  // namespace

Result<OldIds> OldIds::create(const RestoreContext& restore_context) {
  OldIds ids;
  ids.highest_id_ = highest_id(restore_context.snapshot);
  if (restore_context.cycles_pids) {
    CR_ASSIGN(ids.cycler_, PidCycler::create());
  }
  return ids;
}

Status OldIds::sort(Vector<Creation>& creations, std::span<const PlannedFork> plan) const {
  if (!cycler_) return {};
  CR_ASSIGN(const PidCounter counter, cycler_->counter());
  if (const uint64_t ids = sort_by_pid_counter(creations, plan, counter); ids > kIdsWorthAMessage) {
    log_info("this host forbids user namespaces, so the job gets its ids back by passing ", ids,
             " others, which can take a minute");
  }
  return {};
}

void OldIds::announce(const Creation& creation) {
  if (cycler_) claim_ = claim_id(creation.id);
}

Status OldIds::finish() {
  claim_ = {};
  if (cycler_) return cycler_->await_restarts_just_ahead();
  continue_ids_after(highest_id_);
  return {};
}

Status OldIds::run_without_using_ids(FunctionRef<Status()> work) const {
  if (!cycler_) continue_ids_after(highest_id_);
  storage::allow_worker_threads(!cycler_);
  const AtScopeExit allow_again([] { storage::allow_worker_threads(true); });
  return work();
}

Result<bool> OldIds::fork_as(int id, int exit_signal) {
  if (!cycler_) {
    const long child = fork_with_id(id, exit_signal);
    CR_TRY(check(child, "cannot make process ", id, " again (see ulimit -u)"));
    return child == 0;
  }
  bool is_child = false;
  CR_TRY(cycler_->take(id, [&]() -> long {
    const long child = raw_fork(exit_signal);
    is_child = child == 0;
    if (is_child && own_pid() != id) exit_process(0);
    if (child > 0 && child != id) reap_unnoticed(child, exit_signal);
    return is_child ? id : child;
  }));
  if (is_child) claim_ = {};
  return is_child;
}

Status OldIds::start_thread_as(int id, ParkedThreads& threads) {
  const auto start = [&] {
    return threads.start(id, [&](const ThreadStart& thread) {
      return cycler_ ? cr_clone(thread.flags, thread.stack_top, thread.entry, thread.argument,
                                thread.id_word)
                     : start_thread_with_id(id, thread);
    });
  };
  if (cycler_) return cycler_->take(id, start);
  return check(start(), "cannot start thread ", id, " again (see ulimit -u)");
}

int highest_id(const Snapshot& snapshot) {
  int highest = 0;
  for (const Process& process : snapshot.processes) {
    highest = std::max({highest, process.pid, process.group, process.session});
    for (const Thread& thread : process.threads) highest = std::max(highest, thread.tid);
  }
  return highest;
}

}  // namespace cr
