#include "runtime/wrappers/files/system_calls.h"

#include "runtime/core/wrapped_function.h"
#include "runtime/files/opening.h"
#include "runtime/wrappers/files/contents.h"

namespace cr {
namespace {

std::optional<Write> write_of(const SystemCall& call) {
  const auto [a, b, c, d, e, f] = call.arguments;
  const int fd = call.integer(0);
  const auto pieces = [&] { return total_size(call.pointer<iovec>(1), call.integer(2)); };
  switch (call.number) {
    case SYS_pwrite64:
      return write_with_flags(fd, d, c, 0);
    case SYS_writev:
      return write_to(fd, nullptr, pieces());
    case SYS_pwritev:
      return write_with_flags(fd, d, pieces(), 0);
    case SYS_pwritev2:
      return write_with_flags(fd, d, pieces(), call.integer(5));
    case SYS_copy_file_range:
    case SYS_splice:
      return write_to(call.integer(2), call.pointer<off64_t>(3), e);
    case SYS_sendfile:
      return write_to(fd, nullptr, d);
    case SYS_ftruncate:
      return truncation(fd, b);
    case SYS_fallocate:
      return allocation(fd, call.integer(1), c, d);
    default:
      return std::nullopt;
  }
}

// If `call` changes a file, records it and runs `make`, which performs the call. Returns the result
// in libc's form, or nothing for any other call.
std::optional<long> record(const SystemCall& call, FileCall make) {
  if (const std::optional<Write> write = write_of(call)) return record_write(*write, make);
  const auto path = [&](int index) {
    return PathArgument{call.integer(index), call.pointer<const char>(index + 1)};
  };
  const PathArgument first = path(0);
  switch (call.number) {
    case SYS_openat:
      return record_open(first.directory, first.path, call.integer(2), make);
    case SYS_openat2:  // The flags are the first field of struct open_how.
      return record_open(first.directory, first.path,
                         call.arguments[2] != 0 ? *call.pointer<int>(2) : 0, make);
    case SYS_mkdirat:
    case SYS_mknodat:
      return create_name(first, make);
    case SYS_symlinkat:
      return create_name(path(1), make);
    case SYS_linkat:
      return add_hard_link(first.directory, first.path, call.integer(4), path(2), make);
    case SYS_unlinkat:
      return remove_name(first, make);
    case SYS_renameat2:
      return rename_name(first, path(2), call.integer(4), make);
    case SYS_truncate:
      return change_by_path({AT_FDCWD, call.pointer<const char>(0), true}, journal::kWrittenInPlace,
                            bytes_from(call.arguments[1]), make);
    case SYS_setxattr:
      return change_attribute({AT_FDCWD, call.pointer<const char>(0), true}, journal::kModeSet,
                              make);
    case SYS_fchmod:
    case SYS_fsetxattr:
      return change_attribute({first.directory}, journal::kModeSet, make);
    case SYS_fchmodat:
      return change_attribute(path_with_flags(first.directory, first.path, 0), journal::kModeSet,
                              make);
    case SYS_fchmodat2:
      return change_attribute(path_with_flags(first.directory, first.path, call.integer(3)),
                              journal::kModeSet, make);
    case SYS_utimensat:
      return change_attribute(path_with_flags(first.directory, first.path, call.integer(3)),
                              journal::kMtimeSet, make);
    case SYS_close:
      return record_close(first.directory, make);
    case SYS_dup:
    case SYS_dup3:
      return forget_descriptor(static_cast<int>(make()));
    case SYS_fcntl: {
      const long result = make();
      if (call.integer(1) == F_SETFL)
        forget_descriptor(first.directory);  // It may change O_APPEND.
      if (call.integer(1) == F_DUPFD || call.integer(1) == F_DUPFD_CLOEXEC)
        forget_descriptor(static_cast<int>(result));
      return result;
    }
    case SYS_close_range:
      forget_all_descriptors();
      return make();
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<long> make_file_call(const SystemCall& call) {
  const std::optional<long> result = record(modern_form_of(call), [&]() -> long {
    const long made = call.make();
    return made < 0 ? with_errno(made) : made;
  });
  return result && *result < 0 ? -errno : result;
}

}  // namespace cr
