// Makes system calls without libc. They do not set errno, are not cancellation points, and bypass
// both the job's wrappers and the runtime's.
#pragma once

#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <type_traits>

#include "ckpt/base/x86_64/machine.h"

// System calls that the oldest supported headers lack. Their numbers are the same on every
// processor.
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif
#ifndef SYS_io_uring_setup
#define SYS_io_uring_setup 425
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif
#ifndef SYS_landlock_restrict_self
#define SYS_landlock_restrict_self 446
#endif
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

namespace cr {

template <class T>
[[gnu::always_inline]] inline long syscall_word(T value) {
  if constexpr (std::is_null_pointer_v<T>) {
    return 0;
  } else if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Returns the kernel's result: a negated errno on failure.
template <class... Args>
[[gnu::always_inline]] inline long sys(long number, Args... args) {
  return raw_syscall(number, syscall_word(args)...);
}

// Like sys(), but repeats the call while it fails with EINTR.
template <class... Args>
long sys_retry(long number, Args... args) {
  long result = 0;
  do {
    result = sys(number, args...);
  } while (result == -EINTR);
  return result;
}

template <class T = uint8_t>
[[gnu::always_inline]] inline T* pointer_to(uint64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
[[gnu::always_inline]] inline uint64_t address_of(T* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

inline int own_pid() { return static_cast<int>(sys(SYS_getpid)); }
inline int own_tid() { return static_cast<int>(sys(SYS_gettid)); }

[[noreturn]] inline void exit_process(int status) {
  for (;;) sys(SYS_exit_group, status);
}

}  // namespace cr
