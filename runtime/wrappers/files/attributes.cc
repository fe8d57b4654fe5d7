// Wrappers of the calls that set a file's mode, owner or timestamps.
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#include "runtime/core/job_log.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/content_changes.h"

namespace cr {
namespace {

PathArgument following(const char* path) { return {AT_FDCWD, path, true}; }

template <class Function, class... Args>
int setting_mode(PathArgument file, Function function, Args... args) {
  return static_cast<int>(
      change_attribute(file, journal::kModeSet, [&] { return function(args...); }));
}

// The user namespace of a restart maps only the user's own ids, and the kernel refuses any other id
// with EINVAL. `cp -p` and tar ignore that error, so the wrapper warns of it.
template <class Function, class... Args>
int setting_owner(PathArgument file, Function function, Args... args) {
  const int result = setting_mode(file, function, args...);
  if (result != 0 && errno == EINVAL && job.membership.restart_count != 0)
    warn_from_wrapper(SupervisorQuery::Kind::kCannotSetGroup);
  return result;
}

template <class Function, class... Args>
int setting_date(PathArgument file, Function function, Args... args) {
  return static_cast<int>(
      change_attribute(file, journal::kMtimeSet, [&] { return function(args...); }));
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int chmod(const char* path, mode_t mode) {
  return setting_mode(following(path), CR_NEXT(chmod), path, mode);
}

CR_WRAPPER int lchmod(const char* path, mode_t mode) {
  return setting_mode({AT_FDCWD, path}, CR_NEXT(lchmod), path, mode);
}

CR_WRAPPER int fchmod(int fd, mode_t mode) { return setting_mode({fd}, CR_NEXT(fchmod), fd, mode); }

CR_WRAPPER int fchmodat(int directory, const char* path, mode_t mode, int flags) {
  return setting_mode(path_with_flags(directory, path, flags), CR_NEXT(fchmodat), directory, path,
                      mode, flags);
}

CR_WRAPPER int chown(const char* path, uid_t user, gid_t group) {
  return setting_owner(following(path), CR_NEXT(chown), path, user, group);
}

CR_WRAPPER int lchown(const char* path, uid_t user, gid_t group) {
  return setting_owner({AT_FDCWD, path}, CR_NEXT(lchown), path, user, group);
}

CR_WRAPPER int fchown(int fd, uid_t user, gid_t group) {
  return setting_owner({fd}, CR_NEXT(fchown), fd, user, group);
}

CR_WRAPPER int fchownat(int directory, const char* path, uid_t user, gid_t group, int flags) {
  return setting_owner(path_with_flags(directory, path, flags), CR_NEXT(fchownat), directory, path,
                       user, group, flags);
}

// coreutils set a mode by writing the file's access control list.
CR_WRAPPER int setxattr(const char* path, const char* name, const void* value, size_t size,
                        int flags) {
  return setting_mode(following(path), CR_NEXT(setxattr), path, name, value, size, flags);
}

CR_WRAPPER int fsetxattr(int fd, const char* name, const void* value, size_t size, int flags) {
  return setting_mode({fd}, CR_NEXT(fsetxattr), fd, name, value, size, flags);
}

CR_WRAPPER int utime(const char* path, const utimbuf* dates) {
  return setting_date(following(path), CR_NEXT(utime), path, dates);
}

CR_WRAPPER int utimes(const char* path, const timeval dates[2]) {
  return setting_date(following(path), CR_NEXT(utimes), path, dates);
}

CR_WRAPPER int lutimes(const char* path, const timeval dates[2]) {
  return setting_date({AT_FDCWD, path}, CR_NEXT(lutimes), path, dates);
}

CR_WRAPPER int futimes(int fd, const timeval dates[2]) {
  return setting_date({fd}, CR_NEXT(futimes), fd, dates);
}

CR_WRAPPER int futimesat(int directory, const char* path, const timeval dates[2]) {
  return setting_date({directory, path, true}, CR_NEXT(futimesat), directory, path, dates);
}

CR_WRAPPER int futimens(int fd, const timespec dates[2]) {
  return setting_date({fd}, CR_NEXT(futimens), fd, dates);
}

CR_WRAPPER int utimensat(int directory, const char* path, const timespec dates[2], int flags) {
  return setting_date(path_with_flags(directory, path, flags), CR_NEXT(utimensat), directory, path,
                      dates, flags);
}
