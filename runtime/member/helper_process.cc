#include "runtime/member/helper_process.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>

#include "ckpt/protocol/supervisor_link.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

void advise_all(std::span<const Mapping> mappings, MappingFlag flag, int advice) {
  for (const Mapping& mapping : mappings) {
    if (mapping.has(flag)) sys(SYS_madvise, mapping.range.start, mapping.range.size(), advice);
  }
}

}  // namespace

void become_helper(std::span<const int> kept) {
  sys(SYS_prctl, PR_SET_NAME, String(kSaverName).c_str());
  close_all_except(kept);
  raise_descriptor_limit();
}

long fork_memory(std::span<const Mapping> mappings, unsigned long flags) {
  // Private hugetlb memory cannot be forked safely. If no huge page is free for the copy when the
  // job writes to such a page, the kernel takes the page away from the fork.
  const auto is_private_hugetlb = [](const Mapping& m) { return m.has(kHugeTlb) && !m.shared; };
  if (std::ranges::any_of(mappings, is_private_hugetlb)) return -ENOMEM;
  advise_all(mappings, kDontFork, MADV_DOFORK);
  advise_all(mappings, kWipeOnFork, MADV_KEEPONFORK);
  const long child = raw_fork(flags | kControlSignal);
  if (child == 0) {
    // If copy-on-write runs the job out of memory, the kernel should kill the fork and not the job.
    const Fd score(sys(SYS_openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
    sys(SYS_write, score.get(), "1000", 4);
    return 0;
  }
  advise_all(mappings, kDontFork, MADV_DONTFORK);
  advise_all(mappings, kWipeOnFork, MADV_WIPEONFORK);
  return child;
}

Result<MemoryHandles> open_own_memory() {
  CR_ASSIGN(Fd memory, open_file("/proc/thread-self/mem", O_RDONLY));
  CR_ASSIGN(Fd pagemap, open_file("/proc/thread-self/pagemap", O_RDONLY));
  return MemoryHandles{std::move(memory), std::move(pagemap)};
}

}  // namespace cr
