// Maps the older calls of x86-64 to the newer calls that every architecture has.
#include <fcntl.h>

#include "ckpt/sys/system_call.h"

namespace cr {

SystemCall modern_form_of(const SystemCall& call) {
  const auto [a, b, c, d, e, f] = call.arguments;
  switch (call.number) {
    case SYS_open:
      return {SYS_openat, {AT_FDCWD, a, b, c}};
    case SYS_creat:
      return {SYS_openat, {AT_FDCWD, a, O_WRONLY | O_CREAT | O_TRUNC, b}};
    case SYS_mkdir:
      return {SYS_mkdirat, {AT_FDCWD, a, b}};
    case SYS_mknod:
      return {SYS_mknodat, {AT_FDCWD, a, b, c}};
    case SYS_symlink:
      return {SYS_symlinkat, {a, AT_FDCWD, b}};
    case SYS_link:
      return {SYS_linkat, {AT_FDCWD, a, AT_FDCWD, b}};
    case SYS_unlink:
      return {SYS_unlinkat, {AT_FDCWD, a}};
    case SYS_rmdir:
      return {SYS_unlinkat, {AT_FDCWD, a, AT_REMOVEDIR}};
    case SYS_rename:
      return {SYS_renameat2, {AT_FDCWD, a, AT_FDCWD, b}};
    case SYS_renameat:
      return {SYS_renameat2, {a, b, c, d}};
    case SYS_chmod:
      return {SYS_fchmodat, {AT_FDCWD, a, b}};
    case SYS_chown:
      return {SYS_fchownat, {AT_FDCWD, a, b, c}};
    case SYS_lchown:
      return {SYS_fchownat, {AT_FDCWD, a, b, c, AT_SYMLINK_NOFOLLOW}};
    case SYS_utime:
    case SYS_utimes:
      return {SYS_utimensat, {AT_FDCWD, a}};
    case SYS_futimesat:
      return {SYS_utimensat, {a, b}};
    case SYS_readlink:
      return {SYS_readlinkat, {AT_FDCWD, a, b, c}};
    case SYS_execve:
      return {SYS_execveat, {AT_FDCWD, a, b, c}};
    case SYS_dup2:
      return {SYS_dup3, {a, b}};
    default:
      return call;
  }
}

}  // namespace cr
