#include "restart/supervisor/reaping.h"

#include <sys/wait.h>

#include "ckpt/sys/proc_stat.h"
#include "ckpt/sys/syscall.h"

namespace cr {

bool has_children() {
  siginfo_t info{};
  return sys(SYS_waitid, P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) == 0;
}

void kill_children(FunctionRef<bool(int pid)> is_chosen) {
  // Each pass finds the orphans of the one before, and whatever was forked meanwhile.
  while (has_children()) {
    Vector<int> doomed = list_children(own_pid()).value_or({});
    // One that has changed its user cannot be killed, and must not be waited for.
    std::erase_if(doomed, [&](int pid) { return !is_chosen(pid) || sys(SYS_kill, pid, 0) < 0; });
    const size_t child_count = doomed.size();
    if (child_count == 0) return;
    // All are listed before any is killed, so that none lives to act on another's death.
    for (size_t i = 0; i < doomed.size(); i++) {
      for (int child : list_children(doomed[i]).value_or({})) doomed.push_back(child);
    }
    for (int pid : doomed) sys(SYS_kill, pid, SIGKILL);
    for (size_t i = 0; i < child_count; i++)
      sys_retry(SYS_wait4, doomed[i], nullptr, __WALL, nullptr);
  }
}

}  // namespace cr
