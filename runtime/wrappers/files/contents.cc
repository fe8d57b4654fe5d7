// Wrappers of the calls that change a file's bytes. The wrappers of write() and writev() are in
// ../waits/transfers.cc.
#include "runtime/wrappers/files/contents.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>

#include "runtime/core/wrapped_function.h"
#include "runtime/files/content_changes.h"
#include "runtime/files/stdio_hooks.h"
#include "runtime/wrappers/common/job_addresses.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __vdprintf_chk(int fd, int level, const char* format, va_list values);

using namespace cr;

CR_WRAPPER ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  return record_write(write_to(fd, &offset, size),
                      [&] { return CR_NEXT(pwrite)(fd, data, size, offset); });
}

CR_WRAPPER ssize_t pwritev(int fd, const iovec* pieces, int count, off_t offset) {
  return record_write(write_to(fd, &offset, total_size(pieces, count)),
                      [&] { return CR_NEXT(pwritev)(fd, pieces, count, offset); });
}

CR_WRAPPER ssize_t pwritev2(int fd, const iovec* pieces, int count, off_t offset, int flags) {
  return record_write(write_with_flags(fd, offset, total_size(pieces, count), flags),
                      [&] { return CR_NEXT(pwritev2)(fd, pieces, count, offset, flags); });
}

CR_WRAPPER ssize_t copy_file_range(int from, off64_t* from_offset, int fd, off64_t* offset,
                                   size_t size, unsigned flags) {
  return record_write(write_to(fd, offset, size), [&] {
    return CR_NEXT(copy_file_range)(from, from_offset, fd, offset, size, flags);
  });
}

CR_WRAPPER ssize_t splice(int from, off64_t* from_offset, int fd, off64_t* offset, size_t size,
                          unsigned flags) {
  return record_write(write_to(fd, offset, size),
                      [&] { return CR_NEXT(splice)(from, from_offset, fd, offset, size, flags); });
}

CR_WRAPPER ssize_t sendfile(int fd, int from, off_t* from_offset, size_t size) {
  return record_write(write_to(fd, nullptr, size),
                      [&] { return CR_NEXT(sendfile)(fd, from, from_offset, size); });
}

CR_WRAPPER int ftruncate(int fd, off_t size) {
  return record_write(truncation(fd, size), [&] { return CR_NEXT(ftruncate)(fd, size); });
}

CR_WRAPPER int truncate(const char* path, off_t size) {
  return static_cast<int>(change_by_path({AT_FDCWD, path, true}, journal::kWrittenInPlace,
                                         bytes_from(size),
                                         [&] { return CR_NEXT(truncate)(path, size); }));
}

CR_WRAPPER int fallocate(int fd, int mode, off_t offset, off_t size) {
  return record_write(allocation(fd, mode, offset, size),
                      [&] { return CR_NEXT(fallocate)(fd, mode, offset, size); });
}

CR_WRAPPER int posix_fallocate(int fd, off_t offset, off_t size) {
  const int saved_errno = errno;
  const int result = record_write(allocation(fd, 0, offset, size), [&] {
    return with_errno(-CR_NEXT(posix_fallocate)(fd, offset, size));
  });
  const int error = result < 0 ? errno : 0;
  errno = saved_errno;
  return error;
}

// A shared mapping of a file that is open for writing can be made writable or be enlarged at any
// time, so it is recorded as a write to the whole file.
CR_WRAPPER void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  const auto map = [&] {
    return syscall_word(CR_NEXT(mmap)(address, size, protection, flags, fd, offset));
  };
  const bool is_shared_file = (flags & MAP_SHARED) != 0 && (flags & MAP_ANONYMOUS) == 0;
  return pointer_to<void>(is_shared_file ? record_write({fd, Placement::kLater, 0, kToAnyEnd}, map)
                                         : map());
}

// FICLONE and FICLONERANGE replace a file's content. cp uses them where it can.
CR_WRAPPER int ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const auto call = [&] { return CR_NEXT(ioctl)(fd, request, argument); };
  if ((request == SIOCGIFADDR || request == SIOCGIFCONF) && job.membership.spans_nodes) {
    const SignalsBlocked blocked(signal_bit(kControlSignal));
    const int result = call();
    if (result == 0) show_job_interfaces(request, argument);
    return result;
  }
  return request == FICLONE || request == FICLONERANGE ? record_write(truncation(fd, 0), call)
                                                       : call();
}

CR_WRAPPER int __vdprintf_chk(int fd, int level, const char* format, va_list values) {
  const auto print = [&] {
    va_list copy;
    va_copy(copy, values);
    const int size = CR_NEXT(__vdprintf_chk)(fd, level, format, copy);
    va_end(copy);
    return size;
  };
  if (does_dprintf_use_stdio()) return print();
  return record_write(write_to(fd, nullptr, kToAnyEnd), print);
}

CR_WRAPPER int vdprintf(int fd, const char* format, va_list values) {
  return __vdprintf_chk(fd, 0, format, values);
}

CR_WRAPPER int __dprintf_chk(int fd, int level, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int size = __vdprintf_chk(fd, level, format, values);
  va_end(values);
  return size;
}

CR_WRAPPER int dprintf(int fd, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int size = __vdprintf_chk(fd, 0, format, values);
  va_end(values);
  return size;
}

CR_WRAPPER_ALIAS(pwrite64, pwrite);
CR_WRAPPER_ALIAS(pwritev64, pwritev);
CR_WRAPPER_ALIAS(pwritev64v2, pwritev2);
CR_WRAPPER_ALIAS(sendfile64, sendfile);
CR_WRAPPER_ALIAS(ftruncate64, ftruncate);
CR_WRAPPER_ALIAS(truncate64, truncate);
CR_WRAPPER_ALIAS(fallocate64, fallocate);
CR_WRAPPER_ALIAS(posix_fallocate64, posix_fallocate);
CR_WRAPPER_ALIAS(mmap64, mmap);
