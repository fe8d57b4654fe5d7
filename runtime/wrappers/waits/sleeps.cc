// Wrappers of sleep() and related calls, which sleep on for the time that is left after one of
// ckpt's signals. Inside glibc these functions call each other directly, so each needs its own
// wrapper.
#include <unistd.h>

#include "runtime/wrappers/clocks/cpu_time.h"
#include "runtime/wrappers/waits/retry.h"

namespace cr {
namespace {

int sleep_once(clockid_t clock, int flags, const timespec* time, timespec* left) {
  return with_errno(-CR_NEXT(clock_nanosleep)(clock, flags, time, left));
}

// No CPU time passes between a checkpoint and a restart, so the kernel's remainder is exact.
int sleep_on_cpu_clock(clockid_t clock, const timespec* duration, timespec& left) {
  return retry_wait([&](bool again) {
    return sleep_once(find_cpu_clock(clock).id, 0, again ? &left : duration, &left);
  });
}

int sleep_until(clockid_t clock, const timespec* deadline) {
  return retry_wait_until(clock, deadline, [&](const timespec* time) {
    if (!is_cpu_clock(clock)) return sleep_once(clock, TIMER_ABSTIME, time, nullptr);
    const CpuClock found = find_cpu_clock(clock);
    const timespec raw = found.to_kernel_time(*time);
    return sleep_once(found.id, TIMER_ABSTIME, &raw, nullptr);
  });
}

// `remainder` may point to `duration`, so it is written only after the last retry.
int sleep_on(clockid_t clock, const timespec* duration, timespec* remainder) {
  timespec left{};
  const int result = is_cpu_clock(clock) ? sleep_on_cpu_clock(clock, duration, left)
                                         : retry_wait_for(duration, [&](const timespec* time) {
                                             return sleep_once(clock, 0, time, &left);
                                           });
  if (result != 0 && errno == EINTR && remainder != nullptr) *remainder = left;
  return result;
}

// Returns an error number, and leaves errno unchanged.
int sleep_keeping_errno(clockid_t clock, int flags, const timespec* time, timespec* remainder) {
  const int saved_errno = errno;
  const int result =
      (flags & TIMER_ABSTIME) != 0 ? sleep_until(clock, time) : sleep_on(clock, time, remainder);
  const int error = result == 0 ? 0 : errno;
  errno = saved_errno;
  return error;
}

}  // namespace
}  // namespace cr

using namespace cr;

CR_WRAPPER int clock_nanosleep(clockid_t clock, int flags, const timespec* time,
                               timespec* remainder) {
  return sleep_keeping_errno(clock, flags, time, remainder);
}

CR_WRAPPER int nanosleep(const timespec* duration, timespec* remainder) {
  return sleep_on(CLOCK_REALTIME, duration, remainder);
}

CR_WRAPPER int usleep(useconds_t microseconds) {
  const timespec duration = to_timespec(microseconds * kMicrosecond);
  return sleep_on(CLOCK_REALTIME, &duration, nullptr);
}

CR_WRAPPER unsigned sleep(unsigned seconds) {
  timespec left{seconds, 0};
  return sleep_on(CLOCK_REALTIME, &left, &left) == 0 ? 0 : static_cast<unsigned>(left.tv_sec);
}

CR_WRAPPER int thrd_sleep(const timespec* duration, timespec* remainder) {
  const int error = sleep_keeping_errno(CLOCK_REALTIME, 0, duration, remainder);
  if (error == 0) return 0;
  return error == EINTR ? -1 : -2;
}
