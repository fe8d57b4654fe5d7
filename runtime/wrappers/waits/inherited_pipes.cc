#include "runtime/wrappers/waits/inherited_pipes.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>

#include "ckpt/job/unused_pipes.h"
#include "ckpt/protocol/supervisor_link.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/descriptor_cache.h"
#include "runtime/wrappers/waits/signalfd_filter.h"

namespace cr {
namespace {

std::atomic<bool> is_number_checked[kMarkedPipeLimit];

void warn(SupervisorQuery::Kind kind, int fd) {
  const SignalsBlocked blocked;
  if (job.membership.supervisor != 0) return tell_keeper(job.membership.supervisor, kind, fd);
  write_log_line("warning: a descriptor ", descriptor_warning(kind));
}

}  // namespace

void note_descriptor_use(int fd) {
  if (fd <= STDERR_FILENO || fd >= kMarkedPipeLimit || !job.active ||
      is_number_checked[fd].load(std::memory_order_relaxed)) {
    return;
  }
  is_number_checked[fd] = true;
  if (!is_unused_pipe(fd)) return;
  mark_pipe_used(fd);
  pollfd hangup{.fd = fd};
  if (job.membership.restart_count != 0 && sys_retry(SYS_poll, &hangup, 1, 0) == 1) {
    warn(SupervisorQuery::Kind::kUsesClosedPipe, fd);
  }
}

}  // namespace cr

using namespace cr;

// Duplicating a descriptor or opening a stream on it counts as a use, because the later reads and
// writes may pass through no wrapper.
CR_WRAPPER int dup(int fd) {
  note_descriptor_use(fd);
  return forget_descriptor(CR_NEXT(dup)(fd));
}

CR_WRAPPER int dup2(int fd, int copy) {
  note_descriptor_use(fd);
  return forget_descriptor(CR_NEXT(dup2)(fd, copy));
}

CR_WRAPPER int dup3(int fd, int copy, int flags) {
  note_descriptor_use(fd);
  return forget_descriptor(CR_NEXT(dup3)(fd, copy, flags));
}

CR_WRAPPER FILE* fdopen(int fd, const char* mode) {
  note_descriptor_use(fd);
  if (may_have_signalfd && is_signalfd(fd)) warn(SupervisorQuery::Kind::kReadsSignalfdByStdio, fd);
  return CR_NEXT(fdopen)(forget_descriptor(fd), mode);  // It may set O_APPEND.
}
