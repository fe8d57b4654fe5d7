#include "runtime/wrappers/clocks/timer_deadlines.h"

#include <algorithm>

#include "runtime/core/wrapped_function.h"
#include "runtime/wrappers/clocks/cpu_time.h"

namespace cr {
namespace {

struct NotedTimer {
  clockid_t clock;
  bool is_absolute;
};

NotedTimer timers[1024];
std::atomic<bool> has_unknown_deadline = false;

// Since glibc 2.34, a timer_t is the kernel's timer id, unless the timer uses SIGEV_THREAD. Any
// other timer_t is an address, and such a timer is not tracked.
NotedTimer* find_timer(timer_t timer) {
  return address_of(timer) < std::size(timers) ? &timers[address_of(timer)] : nullptr;
}

}  // namespace

void note_timer_clock(timer_t timer, clockid_t clock) {
  if (NotedTimer* noted = find_timer(timer)) *noted = {clock, false};
}

void keep_timer_deadlines(Process& process) {
  bool may_fire_late = false;
  for (PosixTimer& timer : process.timers.posix) {
    if (timer.id < std::ssize(timers) && timers[timer.id].is_absolute) {
      keep_deadline(timer);
    } else if (has_unknown_deadline && timer.remaining != 0 && follows_wall_clock(timer)) {
      may_fire_late = true;
    }
  }
  if (may_fire_late) {
    process.losses.emplace_back(
        "the date of a POSIX timer, which fires late by the time spent in the image");
  }
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int timer_settime(timer_t timer, int flags, const itimerspec* setting,
                             itimerspec* old) noexcept {
  const auto next = CR_NEXT(timer_settime, kInRealtime, "GLIBC_2.3.3");
  const bool is_absolute = (flags & TIMER_ABSTIME) != 0;
  NotedTimer* noted = find_timer(timer);
  if (noted == nullptr && is_absolute) has_unknown_deadline = true;
  if (noted == nullptr || setting == nullptr) return next(timer, flags, setting, old);

  // The job's CPU time includes that of earlier runs, and the kernel's does not.
  itimerspec converted = *setting;
  if (is_absolute && (setting->it_value.tv_sec != 0 || setting->it_value.tv_nsec != 0))
    converted.it_value = find_cpu_clock(noted->clock).to_kernel_time(setting->it_value);
  const int result = next(timer, flags, &converted, old);
  if (result == 0) noted->is_absolute = is_absolute;
  return result;
}
