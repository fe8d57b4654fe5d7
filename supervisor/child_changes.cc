#include "supervisor/child_changes.h"

#include <sys/wait.h>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/signals.h"

namespace cr {

Vector<Change> collect_changes() {
  Vector<Change> changes;
  for (int status = 0;;) {
    const long id = sys(SYS_wait4, -1, &status, WNOHANG | WUNTRACED | __WALL, nullptr);
    if (id <= 0) return changes;
    // A stopped task can only have been killed, perhaps by an exec that has taken its id.
    std::erase_if(changes, [&](Change old) { return old.id == id && WIFSTOPPED(old.status); });
    changes.push_back({static_cast<int>(id), status});
  }
}

bool await_child_signal(int64_t timeout) {
  const SignalSet wanted = signal_bit(SIGCHLD);
  const timespec limit = to_timespec(timeout);
  return timeout > 0 && sys(SYS_rt_sigtimedwait, &wanted, nullptr, &limit, sizeof wanted) > 0;
}

}  // namespace cr
