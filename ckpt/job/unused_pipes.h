// Marks an inherited pipe as unused until the job uses it. A job often inherits a pipe that is not
// meant for it. A restart closes the other end of every inherited pipe, and need not warn about an
// unused pipe. The mark is F_SETSIG with SIGIO, which is the signal that would be sent anyway, and
// all duplicates of the descriptor share it. Nothing here needs an allocator.
#pragma once

#include <csignal>

#include "ckpt/sys/file.h"

namespace cr {

inline constexpr int kMarkedPipeLimit = 1024;  // Pipes at higher numbers always count as used.

inline void mark_pipe_unused(int fd) {
  if (sys(SYS_fcntl, fd, F_GETSIG) == 0) sys(SYS_fcntl, fd, F_SETSIG, SIGIO);
}

inline bool is_unused_pipe(int fd) {
  FileStatus status{};
  f_owner_ex owner{};
  return sys(SYS_fcntl, fd, F_GETSIG) == SIGIO && sys(SYS_fstat, fd, &status) == 0 &&
         S_ISFIFO(status.st_mode) && sys(SYS_fcntl, fd, F_GETOWN_EX, &owner) == 0 && owner.pid == 0;
}

inline void mark_pipe_used(int fd) { sys(SYS_fcntl, fd, F_SETSIG, 0); }

}  // namespace cr
