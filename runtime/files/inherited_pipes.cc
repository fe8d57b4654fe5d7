#include "runtime/files/inherited_pipes.h"

#include <poll.h>
#include <unistd.h>

#include "ckpt/job/unused_pipes.h"
#include "runtime/core/job.h"
#include "runtime/core/job_log.h"

namespace cr {
namespace {

// For each descriptor number, the run in which it was last checked, counted from 1. A restart
// brings a new standard input.
std::atomic<uint32_t> checked_in_run[kMarkedPipeLimit];

}  // namespace

void note_descriptor_use(int fd) {
  if (fd < 0 || fd == STDOUT_FILENO || fd == STDERR_FILENO || fd >= kMarkedPipeLimit) return;
  const uint32_t run = resume_serial.load(std::memory_order_relaxed) + 1;
  if (checked_in_run[fd].load(std::memory_order_relaxed) == run || !job.active) return;
  checked_in_run[fd] = run;
  if (!is_unused_pipe(fd)) return;
  mark_pipe_used(fd);
  // Warn if the pipe's other end is closed after a restart. A poll() for no events reports only a
  // hangup or an error.
  pollfd hangup{.fd = fd};
  if (fd != STDIN_FILENO && job.membership.restart_count != 0 &&
      sys_retry(SYS_poll, &hangup, 1, 0) == 1) {
    warn_from_wrapper(SupervisorQuery::Kind::kUsesClosedPipe, fd);
  }
}

void note_duplication(int fd, int copy) {
  // Shells move their standard input about without reading it.
  if (fd != STDIN_FILENO) note_descriptor_use(fd);
  if (copy == STDIN_FILENO) checked_in_run[STDIN_FILENO] = 0;
}

}  // namespace cr
