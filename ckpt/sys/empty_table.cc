#include "ckpt/sys/empty_table.h"

#include <sched.h>
#include <sys/mman.h>

#include <climits>
#include "ckpt/sys/forced.h"
#include "ckpt/sys/signals.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

constexpr size_t kThreadStackSize = 128 * kKiB;
constexpr unsigned kCloseRangeUnshare = 2;

int enter_thread(void* work) {
  // CLOSE_RANGE_UNSHARE over all numbers gives the thread an empty table without copying any
  // descriptor, so none of the job's files is closed when the thread ends.
  if (forced("no-close-range") || sys(SYS_close_range, 0, UINT_MAX, kCloseRangeUnshare) < 0) {
    constexpr int kFewSlots = 8;
    const bool is_apart = sys(SYS_unshare, CLONE_FILES) == 0;
    for (int fd = 0; is_apart && fd < kFewSlots; fd++) sys(SYS_close, fd);
  }
  (*static_cast<FunctionRef<void()>*>(work))();
  return 0;
}

}  // namespace

void run_with_empty_descriptor_table(FunctionRef<void()> work) {
  const SignalsBlocked blocked;
  const long stack = sys(SYS_mmap, 0, kThreadStackSize, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack < 0) return work();
  const Range memory{static_cast<uint64_t>(stack), stack + kThreadStackSize};
  const long thread =
      cr_clone(CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK,
               memory.end, enter_thread, &work, nullptr);
  if (thread < 0) call_on_stack(memory, work);
  // The thread has finished, but the kernel lists it a moment longer. Wait until it is gone.
  while (thread > 0 && sys(SYS_tgkill, own_pid(), thread, 0) == 0) sys(SYS_sched_yield);
  sys(SYS_munmap, memory.start, memory.size());
}

}  // namespace cr
