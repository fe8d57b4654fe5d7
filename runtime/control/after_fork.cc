#include "runtime/control/after_fork.h"

#include "ckpt/sys/arena.h"
#include "runtime/core/job.h"
#include "runtime/requests/requests.h"
#include "runtime/requests/user_hooks.h"
#include "runtime/signals/triggers.h"
#include "runtime/wrappers/process_events.h"

namespace cr {

void reset_after_fork() {
  const SignalsBlocked blocked;
  if (!job.active || job.pid == own_pid()) return;
  job.pid = own_pid();
  clear_variables_in_child();
  release_arena();
  set_log_descriptor(2);
  forget_requests();
  note_new_parent();
  keep_only_own_disables();
  reset_wrappers_after_fork();
}

}  // namespace cr
