#include "runtime/stop/kernel_settings.h"

#include <linux/securebits.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "ckpt/state/cpu/x86_64/cpu_tiles.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/pages.h"
#include "runtime/wrappers/kernel_state/write_only_state.h"

namespace cr {
namespace {

constexpr int kOneThread = 1;  // IOPRIO_WHO_PROCESS

// Options of prctl() that are newer than the oldest supported headers.
constexpr int kSetWriteExecuteBan = 65;  // PR_SET_MDWE
constexpr int kGetWriteExecuteBan = 66;
constexpr int kSetMemoryMerge = 67;
constexpr int kGetMemoryMerge = 68;

// membarrier()'s private barriers. The command that registers for each is the next bit up.
constexpr int kPrivateBarriers[] = {1 << 3, 1 << 5, 1 << 7};
constexpr int kListRegistrations = 1 << 9;  // From Linux 6.3.

int find_barrier_registrations() {
  const long listed =
      forced("no-barrier-list") ? -EINVAL : sys(SYS_membarrier, kListRegistrations, 0, 0);
  if (listed >= 0) return static_cast<int>(listed);
  int found = 0;
  for (int barrier : kPrivateBarriers) {
    if (sys(SYS_membarrier, barrier, 0, 0) == 0) found |= barrier << 1;
  }
  return found;
}

// No call reports MCL_FUTURE, so a fresh page is examined. MADV_DONTNEED fails if that page is
// locked, and the page is resident at once unless MCL_ONFAULT is set.
int find_future_locking() {
  const Result<Pages> page = Pages::map(kPageSize);
  if (!page.ok() || sys(SYS_madvise, page->data(), kPageSize, MADV_DONTNEED) != -EINVAL) return 0;
  uint8_t in_core = 0;
  sys(SYS_mincore, page->data(), kPageSize, &in_core);
  return MCL_FUTURE | ((in_core & 1) != 0 ? 0 : MCL_ONFAULT);
}

// Many options insist on zeros in the arguments that they do not use.
int call_prctl(int option, long first = 0, long second = 0) {
  return static_cast<int>(sys(SYS_prctl, option, first, second, 0, 0));
}

}  // namespace

ThreadSettings capture_thread_settings() {
  ThreadSettings settings;
  sys(SYS_prctl, PR_GET_PDEATHSIG, &settings.parent_death_signal);
  settings.io_priority = static_cast<int>(sys(SYS_ioprio_get, kOneThread, 0));
  settings.timer_slack = sys(SYS_prctl, PR_GET_TIMERSLACK);
  sys(SYS_prctl, PR_GET_TSC, &settings.time_stamp_mode);
  settings.machine_check_policy = call_prctl(PR_MCE_KILL_GET);
  settings.secure_bits = call_prctl(PR_GET_SECUREBITS);
  for (int feature = 0; feature < std::ssize(settings.speculation); feature++) {
    settings.speculation[feature] = call_prctl(PR_GET_SPECULATION_CTRL, feature);
  }
  settings.no_new_privileges = call_prctl(PR_GET_NO_NEW_PRIVS) == 1;
  return settings;
}

void restore_thread_settings(const ThreadSettings& settings, bool is_leader) {
  // The leader's parent is outside the job and is another process after each restart, so the
  // leader's parent-death signal is not restored.
  if (!is_leader) call_prctl(PR_SET_PDEATHSIG, settings.parent_death_signal);
  if (settings.io_priority > 0) sys(SYS_ioprio_set, kOneThread, 0, settings.io_priority);
  sys(SYS_prctl, PR_SET_TIMERSLACK, settings.timer_slack);
  if (settings.time_stamp_mode == PR_TSC_SIGSEGV) call_prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
  if (settings.machine_check_policy >= 0)
    call_prctl(PR_MCE_KILL, PR_MCE_KILL_SET, settings.machine_check_policy);
  // Without privileges, only SECBIT_KEEP_CAPS can be set.
  if (settings.secure_bits > 0 && call_prctl(PR_SET_SECUREBITS, settings.secure_bits) < 0)
    call_prctl(PR_SET_KEEPCAPS, (settings.secure_bits & SECBIT_KEEP_CAPS) != 0 ? 1 : 0);
  for (int feature = 0; feature < std::ssize(settings.speculation); feature++) {
    const int state = settings.speculation[feature];
    if (state > 0 && (state & PR_SPEC_PRCTL) != 0 &&
        state != call_prctl(PR_GET_SPECULATION_CTRL, feature))
      call_prctl(PR_SET_SPECULATION_CTRL, feature, state & ~static_cast<int>(PR_SPEC_PRCTL));
  }
  if (settings.no_new_privileges) call_prctl(PR_SET_NO_NEW_PRIVS, 1);
}

ProcessSettings capture_process_settings() {
  return {.uses_tiles = may_use_tiles(),
          .barrier_registrations = find_barrier_registrations(),
          .future_locking = find_future_locking(),
          .write_execute_ban = call_prctl(kGetWriteExecuteBan),
          .merges_memory = call_prctl(kGetMemoryMerge) == 1,
          .allowed_tracer = allowed_tracer()};
}

void restore_process_settings(const ProcessSettings& settings) {
  if (settings.uses_tiles) ask_for_tiles();
  for (int rest = settings.barrier_registrations; rest != 0; rest &= rest - 1) {
    sys(SYS_membarrier, rest & -rest, 0, 0);
  }
  if (settings.future_locking != 0) sys(SYS_mlockall, settings.future_locking);
  if (settings.write_execute_ban > 0) call_prctl(kSetWriteExecuteBan, settings.write_execute_ban);
  if (settings.merges_memory) call_prctl(kSetMemoryMerge, 1);
  if (settings.allowed_tracer != 0) allow_tracer(settings.allowed_tracer);
}

}  // namespace cr
