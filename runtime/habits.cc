#include "runtime/habits.h"

#include <sched.h>
#include <sys/prctl.h>

#include "ckpt/state/x86_64/cpu_tiles.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr int kOneThread = 1;  // IOPRIO_WHO_PROCESS

// membarrier()'s commands. The one that registers for a barrier is the next bit up.
constexpr int kPrivateBarriers[] = {1 << 3, 1 << 5, 1 << 7};
constexpr int kListRegistrations = 1 << 9;  // From Linux 6.3.

int find_barrier_registrations() {
  const long listed =
      forced("no-barrier-list") ? -EINVAL : sys(SYS_membarrier, kListRegistrations, 0, 0);
  if (listed >= 0) return static_cast<int>(listed);
  int registrations = 0;
  for (int barrier : kPrivateBarriers) {
    if (sys(SYS_membarrier, barrier, 0, 0) == 0) registrations |= barrier << 1;
  }
  return registrations;
}

}  // namespace

ThreadHabits note_thread_habits() {
  ThreadHabits habits;
  sys(SYS_prctl, PR_GET_PDEATHSIG, &habits.parent_death_signal);
  habits.scheduling_policy = static_cast<int>(sys(SYS_sched_getscheduler, 0));
  habits.io_priority = static_cast<int>(sys(SYS_ioprio_get, kOneThread, 0));
  habits.timer_slack = sys(SYS_prctl, PR_GET_TIMERSLACK);
  return habits;
}

void restore_thread_habits(const ThreadHabits& habits, bool is_leader) {
  // The leader's parent belongs to the run, not to the job.
  if (!is_leader) sys(SYS_prctl, PR_SET_PDEATHSIG, habits.parent_death_signal);
  // The real-time policies take privileges.
  if (habits.scheduling_policy == SCHED_BATCH || habits.scheduling_policy == SCHED_IDLE) {
    const sched_param no_priority{};
    sys(SYS_sched_setscheduler, 0, habits.scheduling_policy, &no_priority);
  }
  if (habits.io_priority > 0) sys(SYS_ioprio_set, kOneThread, 0, habits.io_priority);
  sys(SYS_prctl, PR_SET_TIMERSLACK, habits.timer_slack);
}

ProcessHabits note_process_habits() { return {may_use_tiles(), find_barrier_registrations()}; }

void restore_process_habits(const ProcessHabits& habits) {
  if (habits.uses_tiles) ask_for_tiles();
  for (int rest = habits.barrier_registrations; rest != 0; rest &= rest - 1) {
    sys(SYS_membarrier, rest & -rest, 0, 0);
  }
}

}  // namespace cr
