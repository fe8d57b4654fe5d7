#include "ckpt/proc/processes.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/signals.h"

namespace cr {

bool has_children() {
  siginfo_t info{};
  return sys(SYS_waitid, P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0;
}

Vector<int> list_descendants(int pid) {
  Vector<int> found = list_children(pid).value_or({});
  for (size_t i = 0; i < found.size(); i++) {
    for (int child : list_children(found[i]).value_or({})) found.push_back(child);
  }
  return found;
}

void raise_with_default_action(int signal) {
  set_action(signal, {});
  sys(SYS_tgkill, own_pid(), own_tid(), signal);
  change_signal_mask(SIG_UNBLOCK, signal_bit(signal));
  change_signal_mask(SIG_BLOCK, kAllSignals);
}

void end_by_signal(int signal) {
  sys(SYS_prctl, PR_SET_DUMPABLE, 0);  // A core dump of this process would overwrite the job's.
  raise_with_default_action(signal);
  exit_process(128 + signal);  // The init of a pid namespace cannot kill itself.
}

}  // namespace cr
