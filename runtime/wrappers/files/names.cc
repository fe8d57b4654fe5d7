// Wrappers of the calls that create, remove or rename a path without opening a file.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>

#include "runtime/core/wrapped_function.h"
#include "runtime/files/name_changes.h"
#include "runtime/wrappers/common/job_addresses.h"
#include "runtime/wrappers/files/temporary_link.h"

namespace cr {
namespace {

template <class Function, class... Args>
int creating(int directory, const char* path, Function function, Args... args) {
  return static_cast<int>(create_name({directory, path}, [&] { return function(args...); }));
}

template <class Function, class... Args>
int removing(int directory, const char* path, Function function, Args... args) {
  return static_cast<int>(remove_name({directory, path}, [&] { return function(args...); }));
}

template <class Function, class... Args>
int renaming(PathArgument from, PathArgument to, unsigned flags, Function function, Args... args) {
  return static_cast<int>(rename_name(from, to, flags, [&] { return function(args...); }));
}

int make_node(int directory, const char* path, mode_t mode, dev_t device) {
  // Before glibc 2.33 there is no function of this name to pass the call on to.
  const int made = CR_NEXT(mknodat, Home{33})(directory, path, mode, device);
  return made < 0 && errno == ENOSYS ? with_errno(sys(SYS_mknodat, directory, path, mode, device))
                                     : made;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int mkdir(const char* path, mode_t mode) {
  return resolving_tmpdir_link_here(
      path, [&](const char* real) { return creating(AT_FDCWD, real, CR_NEXT(mkdir), real, mode); });
}

CR_WRAPPER int mkdirat(int directory, const char* path, mode_t mode) {
  return resolving_tmpdir_link(path, [&](const char* real) {
    return creating(directory, real, CR_NEXT(mkdirat), directory, real, mode);
  });
}

CR_WRAPPER int mkfifo(const char* path, mode_t mode) {
  return creating(AT_FDCWD, path, CR_NEXT(mkfifo), path, mode);
}

CR_WRAPPER int mkfifoat(int directory, const char* path, mode_t mode) {
  return creating(directory, path, CR_NEXT(mkfifoat), directory, path, mode);
}

CR_WRAPPER int mknod(const char* path, mode_t mode, dev_t device) {
  return creating(AT_FDCWD, path, make_node, AT_FDCWD, path, mode, device);
}

CR_WRAPPER int mknodat(int directory, const char* path, mode_t mode, dev_t device) {
  return creating(directory, path, make_node, directory, path, mode, device);
}

// Programs built before glibc 2.33 call these two instead.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
CR_WRAPPER int __xmknod(int /*version*/, const char* path, mode_t mode, dev_t* device) {
  return creating(AT_FDCWD, path, make_node, AT_FDCWD, path, mode, *device);
}

CR_WRAPPER int __xmknodat(int /*version*/, int directory, const char* path, mode_t mode,
                          dev_t* device) {
  return creating(directory, path, make_node, directory, path, mode, *device);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

CR_WRAPPER int symlink(const char* target, const char* path) {
  return creating(AT_FDCWD, path, CR_NEXT(symlink), target, path);
}

CR_WRAPPER int symlinkat(const char* target, int directory, const char* path) {
  return creating(directory, path, CR_NEXT(symlinkat), target, directory, path);
}

CR_WRAPPER int link(const char* from, const char* path) {
  return static_cast<int>(add_hard_link(AT_FDCWD, from, 0, {AT_FDCWD, path},
                                        [&] { return CR_NEXT(link)(from, path); }));
}

CR_WRAPPER int linkat(int from_directory, const char* from, int directory, const char* path,
                      int flags) {
  return static_cast<int>(add_hard_link(from_directory, from, flags, {directory, path}, [&] {
    return CR_NEXT(linkat)(from_directory, from, directory, path, flags);
  }));
}

CR_WRAPPER int bind(int fd, const sockaddr* address, socklen_t size) {
  constexpr size_t kPathStart = offsetof(sockaddr_un, sun_path);
  const auto next = CR_NEXT(bind);
  const auto* local = reinterpret_cast<const sockaddr_un*>(address);
  if (local == nullptr || size <= kPathStart || size > sizeof *local ||
      local->sun_family != AF_UNIX || local->sun_path[0] == '\0')
    return with_real_address(fd, address, size,
                             [&](const sockaddr* real) { return next(fd, real, size); });
  StackText<sizeof local->sun_path> path;
  return creating(AT_FDCWD, path.add({local->sun_path, size - kPathStart}).c_str(), next, fd,
                  address, size);
}

CR_WRAPPER int unlink(const char* path) { return removing(AT_FDCWD, path, CR_NEXT(unlink), path); }

CR_WRAPPER int rmdir(const char* path) {
  return resolving_tmpdir_link(
      path, [](const char* real) { return removing(AT_FDCWD, real, CR_NEXT(rmdir), real); });
}

CR_WRAPPER int remove(const char* path) {
  return resolving_tmpdir_link(
      path, [](const char* real) { return removing(AT_FDCWD, real, CR_NEXT(remove), real); });
}

CR_WRAPPER int unlinkat(int directory, const char* path, int flags) {
  return resolving_tmpdir_link(path, [&](const char* real) {
    return removing(directory, real, CR_NEXT(unlinkat), directory, real, flags);
  });
}

CR_WRAPPER int rename(const char* from, const char* to) {
  return resolving_tmpdir_link(from, [&](const char* real) {
    return renaming({AT_FDCWD, real}, {AT_FDCWD, to}, 0, CR_NEXT(rename), real, to);
  });
}

CR_WRAPPER int renameat(int from_directory, const char* from, int to_directory, const char* to) {
  return resolving_tmpdir_link(from, [&](const char* real) {
    return renaming({from_directory, real}, {to_directory, to}, 0, CR_NEXT(renameat),
                    from_directory, real, to_directory, to);
  });
}

CR_WRAPPER int renameat2(int from_directory, const char* from, int to_directory, const char* to,
                         unsigned flags) {
  return resolving_tmpdir_link(from, [&](const char* real) {
    return renaming({from_directory, real}, {to_directory, to}, flags, CR_NEXT(renameat2),
                    from_directory, real, to_directory, to, flags);
  });
}
