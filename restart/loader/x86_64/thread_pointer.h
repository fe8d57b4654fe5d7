// Lets the loader set a thread's FS and GS base registers.
#pragma once

#include <asm/prctl.h>

#include "ckpt/sys/syscall.h"

namespace cr {

// Sets the FS base to `first` and the GS base to `second`. Returns 0 or a negated errno.
[[gnu::always_inline]] inline long set_thread_pointers(uint64_t first, uint64_t second) {
  const long result = sys(SYS_arch_prctl, ARCH_SET_FS, first);
  return result < 0 ? result : sys(SYS_arch_prctl, ARCH_SET_GS, second);
}

}  // namespace cr
