// Lets the loader set a thread's FS and GS base registers.
#pragma once

#include <asm/prctl.h>

#include "ckpt/sys/syscall.h"

namespace cr {

// Returns 0 or a negated errno.
[[gnu::always_inline]] inline long set_thread_pointers(uint64_t fs_base, uint64_t gs_base) {
  const long result = sys(SYS_arch_prctl, ARCH_SET_FS, fs_base);
  return result < 0 ? result : sys(SYS_arch_prctl, ARCH_SET_GS, gs_base);
}

}  // namespace cr
