#include "runtime/core/job.h"

#include <algorithm>

#include "runtime/core/checkpoint_lock.h"

// The linker defines these at the two ends of the section, and would otherwise export them.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] char __start_ckpt_cleared_in_child[];
extern "C" [[gnu::visibility("hidden")]] char __stop_ckpt_cleared_in_child[];
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
asm(".hidden __start_ckpt_cleared_in_child, __stop_ckpt_cleared_in_child");

namespace cr {

constinit Job job;
std::atomic<uint32_t> resume_serial = 0;
CR_CLEARED_IN_CHILD std::atomic<int> checkpoint_lock_holder = 0;

void clear_variables_in_child() {
  std::fill(+__start_ckpt_cleared_in_child, +__stop_ckpt_cleared_in_child, 0);
}

}  // namespace cr
