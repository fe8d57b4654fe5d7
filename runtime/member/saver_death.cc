#include "runtime/member/saver_death.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "ckpt/journal/directory.h"
#include "ckpt/proc/maps.h"
#include "ckpt/proc/stat.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/signals.h"
#include "runtime/files/journal_mapping.h"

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

void unmap_savers_files(const String& image) {
  const String journal = cat(real_path(journal::directory_of(image)), '/');
  const String real_image = real_path(image);
  const String text = read_maps("/proc/thread-self/maps").value_or({});
  for (const MapsEntry& entry : parse_maps(text).value_or({})) {
    if ((entry.name.starts_with(journal) || entry.name == real_image) &&
        !journal_memory().contains(entry.range.start))
      sys(SYS_munmap, entry.range.start, entry.range.size());
  }
}

}  // namespace cr
