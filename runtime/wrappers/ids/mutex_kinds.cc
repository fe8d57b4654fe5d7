#include "runtime/wrappers/ids/mutex_kinds.h"

#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/ids/thread_ids.h"

namespace cr {
namespace {

std::atomic<bool> asked_for = false;

}  // namespace

bool has_mutexes_that_need_ids() { return asked_for; }

}  // namespace cr

CR_WRAPPER int pthread_mutexattr_setprotocol(pthread_mutexattr_t* attributes,
                                             int protocol) noexcept {
  if (protocol == PTHREAD_PRIO_INHERIT) {
    cr::asked_for = true;
    // With changed ids, the kernel would not find a resumed owner, and waiters would hang. Without
    // priority inheritance the mutex still gives mutual exclusion.
    if (cr::ids_have_changed) protocol = PTHREAD_PRIO_NONE;
  }
  return CR_NEXT(pthread_mutexattr_setprotocol, cr::kInPthread)(attributes, protocol);
}

CR_WRAPPER int pthread_mutexattr_setrobust(pthread_mutexattr_t* attributes,
                                           int robustness) noexcept {
  if (robustness == PTHREAD_MUTEX_ROBUST) cr::asked_for = true;
  return CR_NEXT(pthread_mutexattr_setrobust, cr::kInPthread)(attributes, robustness);
}
