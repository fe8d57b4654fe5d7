#include "runtime/member/saver_death.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "ckpt/proc/stat.h"
#include "ckpt/sys/signals.h"

namespace cr {

void restore_fork_advice(std::span<const Mapping> mappings) {
  for (const Mapping& mapping : mappings) {
    const Range range = mapping.range;
    if (mapping.has(kDontFork)) sys(SYS_madvise, range.start, range.size(), MADV_DONTFORK);
    if (mapping.has(kWipeOnFork)) sys(SYS_madvise, range.start, range.size(), MADV_WIPEONFORK);
  }
}

void kill_unannounced_writer() {
  for (const int child : list_children(own_pid()).value_or({})) {
    if (read_stat(child).value_or({}).exit_signal != kControlSignal) continue;
    sys(SYS_kill, child, SIGKILL);
    sys_retry(SYS_wait4, child, nullptr, __WALL, nullptr);
  }
}

}  // namespace cr
