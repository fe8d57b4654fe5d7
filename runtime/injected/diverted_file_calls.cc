#include "runtime/injected/diverted_file_calls.h"

#include <dirent.h>
#include <sys/ioctl.h>

#include <cstring>

#include "runtime/core/wrapped_function.h"
#include "runtime/files/hidden_journal.h"
#include "runtime/files/inherited_pipes.h"
#include "runtime/injected/traps.h"
#include "runtime/wrappers/files/contents.h"
#include "runtime/wrappers/files/system_calls.h"

namespace cr {
namespace {

bool is_regular(int fd) { return type_of_file(fd, "", AT_EMPTY_PATH) == S_IFREG; }

long list_without_journal(const SystemCall& call) {
  char* const entries = call.pointer<char>(1);
  for (;;) {
    const long size = call.make();
    long kept = 0;
    for (long at = 0, length = 0; at < size; at += length) {
      const auto& entry = *reinterpret_cast<const dirent64*>(entries + at);
      length = entry.d_reclen;
      if (entry.d_name[0] == '.' && is_hidden_entry(call.integer(0), entry.d_name)) continue;
      std::memmove(entries + kept, &entry, length);
      kept += length;
    }
    if (size <= 0 || kept > 0) return size <= 0 ? size : kept;
  }
}

// Data from a pipe or a socket may take any time to come, so the write is recorded in advance.
Trap record_copy_from_stream(const SystemCall& call, int target) {
  const bool is_splice = call.number == SYS_splice;
  const long offset = is_splice && call.arguments[3] != 0 ? *call.pointer<off64_t>(3)
                                                          : sys(SYS_lseek, target, 0, SEEK_CUR);
  record_write({target, Placement::kLater, static_cast<uint64_t>(offset),
                static_cast<uint64_t>(call.arguments[is_splice ? 4 : 3])},
               [] { return 0; });
  return kRepeatCall;
}

}  // namespace

Trap make_diverted_file_call(const SystemCall& original) {
  const SystemCall call = modern_form_of(original);
  const auto [a, b, c, d, e, f] = call.arguments;
  if (const int used = descriptor_used_by(call); used >= 0) note_descriptor_use(used);
  const int fd = descriptor_changed_by(call);
  if (fd >= 0 && !is_regular(fd)) return kRepeatCall;
  switch (call.number) {
    case SYS_write:
      return returning_like_libc(record_write(write_to(fd, nullptr, c),
                                              [&]() -> long { return with_errno(call.make()); }));
    case SYS_mmap:
      return returning_like_libc(
          syscall_word(mmap(call.pointer<void>(0), b, call.integer(2), call.integer(3), fd, f)));
    case SYS_ioctl:
      return returning_like_libc(ioctl(fd, static_cast<unsigned>(b), c));
    case SYS_getdents64:
      return returning(list_without_journal(call));
    case SYS_splice:
    case SYS_sendfile:
      if (!is_regular(call.integer(call.number == SYS_splice ? 0 : 1)))
        return record_copy_from_stream(call, fd);
      break;
    case SYS_openat:
    case SYS_openat2:
      if (const unsigned type = type_of_file(call.integer(0), call.pointer<const char>(1), 0);
          type != 0 && type != S_IFREG)
        return kRepeatCall;
      break;
    default:
      break;
  }
  const std::optional<long> result = make_file_call(original);
  return result ? returning(*result) : kRepeatCall;
}

}  // namespace cr
