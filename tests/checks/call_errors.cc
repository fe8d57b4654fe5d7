#include "call_errors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

#include "../jobs/newer_constants.h"

namespace checks {
namespace {

struct Fallible {
  long number;
  const char* name;
  int error;
  bool only_on_files = false;  // The first argument must be a regular file.
};

#define CALL(name, ...) \
  { SYS_##name, #name, __VA_ARGS__ }

constexpr Fallible kFallible[] = {CALL(mmap, ENOMEM),
                                  CALL(mremap, ENOMEM),
                                  CALL(mprotect, ENOMEM),
                                  CALL(clone, EAGAIN),
                                  CALL(clone3, EAGAIN),
                                  CALL(execve, ENOMEM),
                                  CALL(unshare, ENOMEM),
                                  CALL(mount, ENOMEM),
                                  CALL(timer_create, EAGAIN),
                                  CALL(openat, ENFILE),
                                  CALL(socket, ENFILE),
                                  CALL(socketpair, ENFILE),
                                  CALL(accept4, ENFILE),
                                  CALL(pipe2, ENFILE),
                                  CALL(memfd_create, ENFILE),
                                  CALL(eventfd2, ENFILE),
                                  CALL(epoll_create1, ENFILE),
                                  CALL(timerfd_create, ENFILE),
                                  CALL(signalfd4, ENFILE),
                                  CALL(pidfd_open, ENFILE),
                                  CALL(mq_open, ENFILE),
                                  CALL(fcntl, EMFILE),
                                  CALL(epoll_ctl, ENOMEM),
                                  CALL(bind, ENOMEM),
                                  CALL(listen, EADDRINUSE),
                                  CALL(connect, ENOMEM),
                                  CALL(sendmsg, ENOBUFS),
                                  CALL(sendto, ENOBUFS),
                                  CALL(mq_timedsend, ENOMEM),
                                  CALL(tee, ENOMEM),
                                  CALL(flock, ENOLCK),
                                  CALL(read, EIO, true),
                                  CALL(pread64, EIO, true),
                                  CALL(preadv, EIO, true),
                                  CALL(write, ENOSPC, true),
                                  CALL(writev, ENOSPC, true),
                                  CALL(pwrite64, ENOSPC, true),
                                  CALL(pwritev, ENOSPC, true),
                                  CALL(copy_file_range, ENOSPC),
                                  CALL(fallocate, ENOSPC),
                                  CALL(ftruncate, EIO),
                                  CALL(fsync, EIO),
                                  CALL(fdatasync, EIO),
                                  CALL(renameat, EIO),
                                  CALL(renameat2, EIO),
                                  CALL(linkat, ENOSPC),
                                  CALL(mkdirat, ENOSPC),
                                  CALL(unlinkat, EIO),
                                  CALL(fchmod, EIO),
                                  CALL(getdents64, ENOMEM),
                                  CALL(readlinkat, ENOMEM),
                                  CALL(newfstatat, ENOMEM),
                                  CALL(statx, ENOMEM),
                                  CALL(chdir, ENOMEM)};

const Fallible* find_call(long number) {
  const auto* found = std::ranges::find(kFallible, number, &Fallible::number);
  return found == std::end(kFallible) ? nullptr : found;
}

}  // namespace

int plausible_error(const Call& call) {
  const Fallible* fallible = find_call(call.number);
  if (fallible == nullptr) return 0;
  const uint64_t second = call.arguments[1];
  if (call.number == SYS_fcntl && second != F_DUPFD && second != F_DUPFD_CLOEXEC) return 0;
  if (!fallible->only_on_files) return fallible->error;
  const std::string path = proc(call.tid) + "/fd/" + std::to_string(call.arguments[0]);
  struct stat status {};
  const bool is_file = link_target(path).starts_with('/') && stat(path.c_str(), &status) == 0 &&
                       S_ISREG(status.st_mode);
  return is_file ? fallible->error : 0;
}

std::string call_name(long number) {
  const Fallible* fallible = find_call(number);
  return fallible != nullptr ? fallible->name : std::to_string(number);
}

}  // namespace checks
