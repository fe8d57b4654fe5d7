#include "supervisor/kill_children.h"

#include <sys/wait.h>

#include "ckpt/proc/processes.h"
#include "ckpt/proc/stat.h"
#include "ckpt/sys/file.h"

namespace cr {

// A process ends only once the caller has reaped those of its threads that the caller traces.
static void reap_with_threads(int pid) {
  for (int tid : list_numbered(cat("/proc/", pid, "/task")).value_or({})) {
    if (tid != pid) sys_retry(SYS_wait4, tid, nullptr, __WALL, nullptr);
  }
  sys_retry(SYS_wait4, pid, nullptr, __WALL, nullptr);
}

void kill_children(FunctionRef<bool(int pid)> is_chosen) {
  // Each pass finds the orphans that the previous pass has left, and whatever was forked meanwhile.
  while (has_children()) {
    Vector<int> victims = list_children(own_pid()).value_or({});
    // A child that has changed its user cannot be killed, and must not be waited for.
    std::erase_if(victims, [&](int pid) { return !is_chosen(pid) || sys(SYS_kill, pid, 0) < 0; });
    const size_t child_count = victims.size();
    if (child_count == 0) return;
    // All are listed before any is killed, so that none lives to act on another's death.
    for (size_t i = 0; i < victims.size(); i++) {
      for (int child : list_children(victims[i]).value_or({})) victims.push_back(child);
    }
    for (int pid : victims) sys(SYS_kill, pid, SIGKILL);
    for (size_t i = 0; i < child_count; i++) reap_with_threads(victims[i]);
  }
}

void kill_tree(int root) {
  for (int pid : list_descendants(root)) sys(SYS_kill, pid, SIGKILL);
  sys(SYS_kill, root, SIGKILL);
}

}  // namespace cr
