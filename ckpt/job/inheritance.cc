#include "ckpt/job/inheritance.h"

#include <sys/resource.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "ckpt/job/unused_pipes.h"
#include "ckpt/sys/file.h"

namespace cr {

using CpuMask = uint64_t[128];  // The kernel supports at most 8192 CPUs.

// A job may open /dev/null or its input file for itself, and then the inode does not say which
// description is the standard stream. Neither kind of file sends the signal that is set here.
static int mark_stream(int fd, const FileStatus& status) {
  constexpr int kFirstMark = 61;
  const bool is_like_null = S_ISCHR(status.st_mode) && major(status.st_rdev) == 1;
  if (fd > 2 || !(is_like_null || S_ISREG(status.st_mode))) return 0;
  if (sys(SYS_fcntl, fd, F_GETSIG) == 0) sys(SYS_fcntl, fd, F_SETSIG, kFirstMark + fd);
  return static_cast<int>(std::max(sys(SYS_fcntl, fd, F_GETSIG), 0L));
}

Inheritance capture_inheritance() {
  Inheritance inherited{
      .limits = current_limits(), .cpus = allowed_cpus(0), .nice = current_nice(0)};
  for (int fd : list_own_descriptors().value_or({0, 1, 2})) {
    const Result<FileStatus> status = status_of(fd);
    if (!status.ok() || sys(SYS_fcntl, fd, F_GETFD) != 0) continue;
    const auto access_mode = static_cast<int>(sys(SYS_fcntl, fd, F_GETFL) & O_ACCMODE);
    inherited.files.push_back(
        {fd, status->st_dev, status->st_ino, access_mode, mark_stream(fd, *status)});
    const auto is_same_stream = [&](const InheritedFile& file) {
      return file.number <= 2 && file.device == status->st_dev && file.inode == status->st_ino;
    };
    if (S_ISFIFO(status->st_mode) && fd < kMarkedPipeLimit &&
        std::ranges::none_of(inherited.files, is_same_stream)) {
      mark_pipe_unused(fd);
    }
  }
  return inherited;
}

Vector<Limit> current_limits() {
  Vector<Limit> limits;
  for (uint32_t resource = 0; resource < RLIM_NLIMITS; resource++) {
    rlimit limit{};
    if (sys(SYS_prlimit64, 0, resource, nullptr, &limit) < 0) continue;
    limits.push_back({resource, limit.rlim_cur, limit.rlim_max});
  }
  return limits;
}

Vector<uint32_t> allowed_cpus(int tid) {
  CpuMask mask = {};
  const long size = sys(SYS_sched_getaffinity, tid, sizeof mask, mask);
  Vector<uint32_t> cpus;
  for (long cpu = 0; cpu < size * 8; cpu++) {
    if ((mask[cpu / 64] >> cpu % 64 & 1) != 0) cpus.push_back(static_cast<uint32_t>(cpu));
  }
  return cpus;
}

void allow_cpus(int tid, std::span<const uint32_t> cpus) {
  CpuMask mask = {};
  for (uint32_t cpu : cpus) {
    if (cpu < sizeof mask * 8) mask[cpu / 64] |= uint64_t{1} << cpu % 64;
  }
  sys(SYS_sched_setaffinity, tid, sizeof mask, mask);
}

int current_nice(int tid) {
  // The system call returns 20 minus the value, to keep clear of error numbers.
  return 20 - static_cast<int>(sys(SYS_getpriority, PRIO_PROCESS, tid));
}

}  // namespace cr
