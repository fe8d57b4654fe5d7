// Wrappers of the calls that open a file, and so may create or truncate it. Inside glibc they call
// each other directly, so each needs its own wrapper.
#include <semaphore.h>
#include <stdio_ext.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ckpt/sys/channel.h"
#include "runtime/core/program_link.h"
#include "runtime/core/wrapped_function.h"
#include "runtime/files/opening.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __open_2(const char* path, int flags);
extern "C" int __openat_2(int directory, const char* path, int flags);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace cr {
namespace {

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

int flags_of_mode(const char* mode) {
  if (mode[0] != 'w' && mode[0] != 'a') return 0;
  const bool is_exclusive = std::memchr(mode, 'x', std::strcspn(mode, ",")) != nullptr;
  return O_CREAT | (mode[0] == 'w' ? O_TRUNC : O_APPEND) | (is_exclusive ? O_EXCL : 0);
}

template <class Open>
FILE* open_stream(const char* path, const char* mode, Open open) {
  FILE* stream = nullptr;
  record_open(AT_FDCWD, path, flags_of_mode(mode), [&] {
    stream = open();
    return stream != nullptr ? fileno_unlocked(stream) : -1;
  });
  return stream;
}

// Implements mkstemp() and mkdtemp(). libc's versions choose the name and create the file in one
// step, which leaves no moment to record the name.
template <class Create>
int create_unique(char* pattern, int suffix_size, Create create) {
  constexpr Text kPlaceholder = "XXXXXX";
  constexpr Text kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  const size_t size = std::strlen(pattern);
  if (suffix_size < 0 || size < static_cast<size_t>(suffix_size) ||
      !Text(pattern, size - suffix_size).ends_with(kPlaceholder))
    return with_errno(-EINVAL);
  const std::span letters(pattern + size - suffix_size - kPlaceholder.size(), kPlaceholder.size());
  const int saved_errno = errno;
  for (int attempt = 0; attempt < TMP_MAX; attempt++) {
    uint64_t bits = random_nonce() >> 1;
    for (char& letter : letters)
      letter = kLetters[std::exchange(bits, bits / kLetters.size()) % kLetters.size()];
    const int result = create();
    if (result >= 0) errno = saved_errno;
    if (result >= 0 || errno != EEXIST) return result;
  }
  return -1;
}

StackText<NAME_MAX + 16> shared_memory_path(Text prefix, const char* name) {
  return StackText<NAME_MAX + 16>().add("/dev/shm/").add(prefix).add(name + std::strspn(name, "/"));
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return record_open(AT_FDCWD, path, flags,
                     [&] { return CR_NEXT(open)(resolve_program_link(path), flags, mode); });
}

CR_WRAPPER int openat(int directory, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return record_open(directory, path, flags, [&] {
    return CR_NEXT(openat)(directory, resolve_program_link(path), flags, mode);
  });
}

// _FORTIFY_SOURCE turns open() and openat() into these.
CR_WRAPPER int __open_2(const char* path, int flags) {
  return record_open(AT_FDCWD, path, flags,
                     [&] { return CR_NEXT(__open_2)(resolve_program_link(path), flags); });
}

CR_WRAPPER int __openat_2(int directory, const char* path, int flags) {
  return record_open(directory, path, flags, [&] {
    return CR_NEXT(__openat_2)(directory, resolve_program_link(path), flags);
  });
}

CR_WRAPPER int creat(const char* path, mode_t mode) {
  return record_open(AT_FDCWD, path, O_CREAT | O_TRUNC, [&] { return CR_NEXT(creat)(path, mode); });
}

CR_WRAPPER FILE* fopen(const char* path, const char* mode) {
  return open_stream(path, mode, [&] { return CR_NEXT(fopen)(resolve_program_link(path), mode); });
}

CR_WRAPPER FILE* freopen(const char* path, const char* mode, FILE* stream) {
  // Flush first, while signals are unblocked, because the old file may be a pipe that blocks.
  if (journal_tag != 0 && __fwriting(stream) != 0) std::fflush(stream);
  StackText<32> same_file;
  same_file.add("/proc/self/fd/").add_number(forget_descriptor(fileno_unlocked(stream)));
  return open_stream(path != nullptr ? path : same_file.c_str(), mode,
                     [&] { return CR_NEXT(freopen)(path, mode, stream); });
}

CR_WRAPPER int mkostemps(char* pattern, int suffix_size, int flags) {
  if (journal_tag == 0) return CR_NEXT(mkostemps)(pattern, suffix_size, flags);
  flags = (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL;
  return create_unique(pattern, suffix_size, [&] {
    return record_open(AT_FDCWD, pattern, flags,
                       [&] { return CR_NEXT(open)(pattern, flags, 0600); });
  });
}

CR_WRAPPER int mkstemp(char* pattern) { return mkostemps(pattern, 0, 0); }
CR_WRAPPER int mkostemp(char* pattern, int flags) { return mkostemps(pattern, 0, flags); }
CR_WRAPPER int mkstemps(char* pattern, int suffix_size) {
  return mkostemps(pattern, suffix_size, 0);
}

CR_WRAPPER char* mkdtemp(char* pattern) {
  if (journal_tag == 0) return CR_NEXT(mkdtemp)(pattern);
  const auto make = [&] { return CR_NEXT(mkdir)(pattern, 0700); };
  const int made = create_unique(pattern, 0, [&] {
    return static_cast<int>(create_name({AT_FDCWD, pattern}, make));
  });
  return made == 0 ? pattern : nullptr;
}

CR_WRAPPER int shm_open(const char* name, int flags, mode_t mode) {
  const auto next = CR_NEXT(shm_open, kInRealtime);
  return record_open(AT_FDCWD, shared_memory_path("", name).c_str(), flags | O_NOFOLLOW,
                     [&] { return next(name, flags, mode); });
}

CR_WRAPPER int shm_unlink(const char* name) {
  const auto next = CR_NEXT(shm_unlink, kInRealtime);
  return static_cast<int>(
      remove_name({AT_FDCWD, shared_memory_path("", name).c_str()}, [&] { return next(name); }));
}

// A named semaphore is a file that libc creates and maps without passing through the wrappers.
CR_WRAPPER sem_t* sem_open(const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  const unsigned value = (flags & O_CREAT) != 0 ? va_arg(rest, unsigned) : 0;
  va_end(rest);
  const auto next = CR_NEXT(sem_open, kInPthread);
  const auto path = shared_memory_path("sem.", name);
  const PathArgument file{AT_FDCWD, path.c_str()};
  const SignalsBlocked no_checkpoint_between;
  sem_t* semaphore = SEM_FAILED;
  create_name(file, [&] {
    semaphore = next(name, flags, mode, value);
    return semaphore != SEM_FAILED ? 0 : -1;
  });
  if (semaphore != SEM_FAILED)
    change_by_path(file, journal::kWrittenInPlace | journal::kWritableWithoutCalls, bytes_from(0),
                   [] { return 0; });
  return semaphore;
}

CR_WRAPPER int sem_unlink(const char* name) {
  const auto next = CR_NEXT(sem_unlink, kInPthread);
  return static_cast<int>(remove_name({AT_FDCWD, shared_memory_path("sem.", name).c_str()},
                                      [&] { return next(name); }));
}

CR_WRAPPER_ALIAS(open64, open);
CR_WRAPPER_ALIAS(openat64, openat);
CR_WRAPPER_ALIAS(__open64_2, __open_2);
CR_WRAPPER_ALIAS(__openat64_2, __openat_2);
CR_WRAPPER_ALIAS(creat64, creat);
CR_WRAPPER_ALIAS(fopen64, fopen);
CR_WRAPPER_ALIAS(freopen64, freopen);
CR_WRAPPER_ALIAS(mkstemp64, mkstemp);
CR_WRAPPER_ALIAS(mkostemp64, mkostemp);
CR_WRAPPER_ALIAS(mkstemps64, mkstemps);
CR_WRAPPER_ALIAS(mkostemps64, mkostemps);
