#include "ckpt/base/result.h"

#include <cerrno>

namespace cr {
namespace {

struct ErrnoText {
  int code;
  const char* text;
};

// This table replaces strerror(), which may load a translation and so call malloc.
constexpr ErrnoText kErrnoTexts[] = {
    {EPERM, "Operation not permitted"},
    {ENOENT, "No such file or directory"},
    {ESRCH, "No such process"},
    {EINTR, "Interrupted system call"},
    {EIO, "Input/output error"},
    {ENXIO, "No such device or address"},
    {E2BIG, "Argument list too long"},
    {ENOEXEC, "Exec format error"},
    {EBADF, "Bad file descriptor"},
    {ECHILD, "No child processes"},
    {EAGAIN,
     "Resource temporarily unavailable; see the limits on processes and locked memory (ulimit -u, "
     "-l)"},
    {ENOMEM, "Cannot allocate memory; raise the memory limit (ulimit -v, or the job's request)"},
    {EACCES, "Permission denied; check its owner and mode"},
    {EFAULT, "Bad address"},
    {EBUSY, "Device or resource busy"},
    {EEXIST, "File exists"},
    {EXDEV, "Invalid cross-device link"},
    {ENODEV, "No such device"},
    {ENOTDIR, "Not a directory"},
    {EISDIR, "Is a directory"},
    {EINVAL, "Invalid argument"},
    {ENFILE, "Too many open files in system"},
    {EMFILE, "Too many open files; close some descriptors or raise ulimit -n"},
    {ENOTTY, "Inappropriate ioctl for device"},
    {ETXTBSY, "Text file busy"},
    {EFBIG, "File too large; raise the file size limit (ulimit -f)"},
    {ENOSPC, "No space left on device; free some space or use another disk"},
    {ESPIPE, "Illegal seek"},
    {EROFS, "Read-only file system; use a writable one"},
    {EPIPE, "Broken pipe"},
    {ERANGE, "Numerical result out of range"},
    {ENAMETOOLONG, "File name too long"},
    {ENOLCK, "No locks available"},
    {ENOSYS, "Function not implemented"},
    {ENOTEMPTY, "Directory not empty"},
    {ELOOP, "Too many levels of symbolic links"},
    {EMSGSIZE, "Message too long"},
    {EOPNOTSUPP, "Operation not supported"},
    {EAFNOSUPPORT, "Address family not supported by protocol"},
    {EADDRINUSE, "Address already in use"},
    {EADDRNOTAVAIL, "Cannot assign requested address"},
    {ENETUNREACH, "Network is unreachable"},
    {ECONNRESET, "Connection reset by peer"},
    {ENOBUFS, "No buffer space available"},
    {ENOTCONN, "Transport endpoint is not connected"},
    {ETIMEDOUT, "Connection timed out"},
    {ECONNREFUSED, "Connection refused"},
    {ESTALE, "Stale file handle"},
    {EDQUOT, "Disk quota exceeded; free some space or use another disk"},
};

}  // namespace

Error explain_errno(long result, String what) {
  const int code = static_cast<int>(result < 0 ? -result : result);
  for (const ErrnoText& entry : kErrnoTexts) {
    if (entry.code == code) return {.message = cat(what, ": ", entry.text), .code = code};
  }
  return {.message = cat(what, ": error ", code), .code = code};
}

}  // namespace cr
