// Wrappers of stat() and related calls. They report the inode numbers of inode_aliases.h, and leave
// the journal's hard links out of the link count. Programs built before glibc 2.33 call the
// functions with "xstat" in their names.
#include <sys/sysmacros.h>

#include "ckpt/sys/file.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/hidden_journal.h"
#include "runtime/files/inode_aliases.h"
#include "runtime/wrappers/files/temporary_link.h"

namespace cr {
namespace {

constexpr Home kSinceGlibc33{33};

int as_job_sees_it(int result, struct stat* status) {
  if (result != 0) return result;
  if (S_ISREG(status->st_mode))
    status->st_nlink = visible_links(status->st_dev, status->st_ino, status->st_nlink);
  status->st_ino = reported_inode(status->st_dev, status->st_ino);
  return result;
}

// Before glibc 2.33, libc exports no fstatat() or fstat(). CR_NEXT then fails with ENOSYS, and this
// function and stat_descriptor() make the system call themselves.
int stat_real_path(int directory, const char* path, struct stat* status, int flags) {
  const int saved_errno = errno;
  const int result = CR_NEXT(fstatat, kSinceGlibc33)(directory, path, status, flags);
  if (result == 0 || errno != ENOSYS) return as_job_sees_it(result, status);
  errno = saved_errno;
  return as_job_sees_it(with_errno(sys(SYS_newfstatat, directory, path, status, flags)), status);
}

int stat_path(int directory, const char* path, struct stat* status, int flags) {
  return resolving_tmpdir_link(
      path, [&](const char* real) { return stat_real_path(directory, real, status, flags); });
}

int stat_descriptor(int fd, struct stat* status) {
  const int saved_errno = errno;
  const int result = CR_NEXT(fstat, kSinceGlibc33)(fd, status);
  if (result == 0 || errno != ENOSYS) return as_job_sees_it(result, status);
  errno = saved_errno;
  return as_job_sees_it(with_errno(sys(SYS_fstat, fd, status)), status);
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int stat(const char* path, struct stat* status) {
  return stat_path(AT_FDCWD, path, status, 0);
}

CR_WRAPPER int lstat(const char* path, struct stat* status) {
  return stat_path(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

CR_WRAPPER int fstat(int fd, struct stat* status) { return stat_descriptor(fd, status); }

CR_WRAPPER int fstatat(int directory, const char* path, struct stat* status, int flags) {
  return stat_path(directory, path, status, flags);
}

CR_WRAPPER int __xstat(int /*version*/, const char* path, struct stat* status) {
  return stat_path(AT_FDCWD, path, status, 0);
}

CR_WRAPPER int __lxstat(int /*version*/, const char* path, struct stat* status) {
  return stat_path(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

CR_WRAPPER int __fxstat(int /*version*/, int fd, struct stat* status) {
  return stat_descriptor(fd, status);
}

CR_WRAPPER int __fxstatat(int /*version*/, int directory, const char* path, struct stat* status,
                          int flags) {
  return stat_path(directory, path, status, flags);
}

CR_WRAPPER int statx(int directory, const char* path, int flags, unsigned wanted,
                     struct statx* status) {
  const int result = resolving_tmpdir_link(path, [&](const char* real) {
    return CR_NEXT(statx)(directory, real, flags, wanted, status);
  });
  if (result != 0) return result;
  const uint64_t device = makedev(status->stx_dev_major, status->stx_dev_minor);
  if (S_ISREG(status->stx_mode))
    status->stx_nlink = visible_links(device, status->stx_ino, status->stx_nlink);
  status->stx_ino = reported_inode(device, status->stx_ino);
  return result;
}

CR_WRAPPER_ALIAS(stat64, stat);
CR_WRAPPER_ALIAS(lstat64, lstat);
CR_WRAPPER_ALIAS(fstat64, fstat);
CR_WRAPPER_ALIAS(fstatat64, fstatat);
CR_WRAPPER_ALIAS(__xstat64, __xstat);
CR_WRAPPER_ALIAS(__lxstat64, __lxstat);
CR_WRAPPER_ALIAS(__fxstat64, __fxstat);
CR_WRAPPER_ALIAS(__fxstatat64, __fxstatat);
