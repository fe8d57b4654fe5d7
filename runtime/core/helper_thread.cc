#include "runtime/core/helper_thread.h"

#include <sys/mman.h>

#include "ckpt/sys/file.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/signals.h"
#include "ckpt/sys/task.h"

namespace cr {
namespace {

constexpr size_t kStackSize = 256 * kKiB;

void make_room_for_descriptors() {
  constexpr int kFewSlots = 16;
  const int log = log_descriptor();
  for (int fd = 0; fd < kFewSlots; fd++) {
    if (fd != log) sys(SYS_close, fd);
  }
}

int enter(void* work) {
  make_room_for_descriptors();
  (*static_cast<FunctionRef<void()>*>(work))();
  return 0;
}

}  // namespace

void run_in_helper_thread(FunctionRef<void()> work) {
  const SignalsBlocked blocked;
  const long stack =
      sys(SYS_mmap, 0, kStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const long thread =
      stack < 0 ? stack
                : cr_clone(CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK,
                           stack + kStackSize, enter, &work, nullptr);
  if (thread < 0) {
    work();
  } else {
    // The thread has finished, but the kernel lists it for a moment longer.
    while (sys(SYS_tgkill, own_pid(), thread, 0) == 0) sys(SYS_sched_yield);
  }
  if (stack >= 0) sys(SYS_munmap, stack, kStackSize);
}

}  // namespace cr
