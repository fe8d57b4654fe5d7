// Wraps getpid(), to warn a job that sees its id change. The job may have named a file by the old
// id, or may take the change for a fork.
#include <unistd.h>

#include "runtime/core/job_log.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

CR_CLEARED_IN_CHILD std::atomic<int> last_answer = 0;

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER pid_t getpid() noexcept {
  const pid_t pid = CR_NEXT(getpid)();
  // job.pid is another's in a child of vfork() or of a raw fork.
  if (pid != job.pid || last_answer.load(std::memory_order_relaxed) == pid) return pid;
  if (last_answer.exchange(pid) != 0 && resume_serial != 0 && !job.accepts_new_ids)
    warn_from_wrapper(SupervisorQuery::Kind::kSeesNewPid);
  return pid;
}
