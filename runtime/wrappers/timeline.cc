#include "runtime/wrappers/timeline.h"

#include "runtime/wrappers/next.h"

namespace cr {
namespace {

int64_t monotonic_at_stop = 0;
int64_t realtime_at_stop = 0;
std::atomic<int64_t> jumps = 0;
std::atomic<int64_t> setback = 0;

}  // namespace

std::atomic<uint32_t> resume_serial = 0;

int64_t steady_now() {
  return without_restart([] {
    timespec now{};
    CR_NEXT(clock_gettime)(CLOCK_MONOTONIC, &now);
    return to_nanoseconds(now) - jumps;
  });
}

int64_t monotonic_setback() { return setback; }

void stop_timeline() {
  realtime_at_stop = read_clock(CLOCK_REALTIME);
  monotonic_at_stop = monotonic_now();
}

// Time in an image counts toward a timeout only as far as both clocks agree that it has passed. So
// a host with more uptime does not end a sleep early.
void resume_timeline() {
  const int64_t step = monotonic_now() - monotonic_at_stop;
  const int64_t real_step = read_clock(CLOCK_REALTIME) - realtime_at_stop;
  jumps += step - std::max<int64_t>(std::min(step, real_step), 0);
  if (step < 0) setback -= step;
  resume_serial++;
}

}  // namespace cr
