// Reads clocks and sleeps, in nanoseconds. These functions make real system calls, because the vDSO
// moves during a restart.
#pragma once

#include <cstdint>
#include <ctime>

#include "ckpt/sys/syscall.h"

namespace cr {

inline constexpr int64_t kMicrosecond = 1000;
inline constexpr int64_t kMillisecond = 1000 * kMicrosecond;
inline constexpr int64_t kSecond = 1000 * kMillisecond;
inline constexpr int64_t kMinute = 60 * kSecond;

// Saturates, since programs pass the largest time_t to mean "for ever".
constexpr int64_t to_nanoseconds(timespec time) {
  return time.tv_sec >= INT64_MAX / kSecond ? INT64_MAX : time.tv_sec * kSecond + time.tv_nsec;
}

constexpr timespec to_timespec(int64_t nanoseconds) {
  return {nanoseconds / kSecond, nanoseconds % kSecond};
}

inline int64_t read_clock(clockid_t clock) {
  timespec now{};
  sys(SYS_clock_gettime, clock, &now);
  return to_nanoseconds(now);
}

inline int64_t monotonic_now() { return read_clock(CLOCK_MONOTONIC); }

inline void sleep_for(int64_t nanoseconds) {
  timespec left = to_timespec(nanoseconds);
  sys_retry(SYS_nanosleep, &left, &left);
}

// Repeats `call` for up to a second while the kernel is short of memory or files, which it usually
// is only for a moment. This is for calls whose failure would leave the job without a way on.
template <class Call>
long retry_during_shortage(Call call) {
  constexpr int kMaxTries = 100;
  for (int tries = 1;; tries++) {
    const long result = call();
    if ((result != -ENOMEM && result != -ENOBUFS && result != -ENFILE) || tries == kMaxTries)
      return result;
    sleep_for(10 * kMillisecond);
  }
}

}  // namespace cr
