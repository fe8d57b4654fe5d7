// Wrappers of the calls that duplicate a descriptor or open a stream on it. They note the use of an
// inherited pipe, and clear the journal's cache entry for the new descriptor.
#include <unistd.h>

#include <cstdio>

#include "runtime/core/job_log.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/descriptor_cache.h"
#include "runtime/files/inherited_pipes.h"
#include "runtime/wrappers/waits/signalfd_filter.h"

using namespace cr;

CR_WRAPPER int dup(int fd) {
  note_duplication(fd, -1);
  return forget_descriptor(CR_NEXT(dup)(fd));
}

CR_WRAPPER int dup2(int fd, int copy) {
  note_duplication(fd, copy);
  return forget_descriptor(CR_NEXT(dup2)(fd, copy));
}

CR_WRAPPER int dup3(int fd, int copy, int flags) {
  note_duplication(fd, copy);
  return forget_descriptor(CR_NEXT(dup3)(fd, copy, flags));
}

CR_WRAPPER FILE* fdopen(int fd, const char* mode) {
  note_duplication(fd, -1);
  if (may_have_signalfd && is_signalfd(fd))
    warn_from_wrapper(SupervisorQuery::Kind::kReadsSignalfdByStdio, fd);
  return CR_NEXT(fdopen)(forget_descriptor(fd), mode);  // It may set O_APPEND.
}
