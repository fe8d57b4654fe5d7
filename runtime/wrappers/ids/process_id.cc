// Wraps getpid(), to warn a job that sees its id change. The job may have named a file by the old
// id, or may take the change for a fork.
#include <unistd.h>

#include "runtime/core/remembered_names.h"
#include "runtime/core/wrapped_function.h"

using namespace cr;

CR_WRAPPER pid_t getpid() noexcept {
  const pid_t pid = CR_NEXT(getpid)();
  // In a child of vfork() or of a raw fork, job.pid is still the parent's id.
  if (pid == job.pid) note_own_pid_given(pid);
  return pid;
}
