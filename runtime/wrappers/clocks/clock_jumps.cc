#include "runtime/wrappers/clocks/clock_jumps.h"

#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

int64_t monotonic_at_stop = 0;
int64_t realtime_at_stop = 0;
std::atomic<int64_t> jumps = 0;
std::atomic<int64_t> setback = 0;
int64_t raw_at_stop = 0;
int64_t ticks_at_stop = 0;
std::atomic<int64_t> raw_offset = 0;
std::atomic<int64_t> ticks_offset = 0;

}  // namespace

int64_t steady_now() {
  return without_restart([] {
    timespec now{};
    CR_NEXT(clock_gettime)(CLOCK_MONOTONIC, &now);
    return to_nanoseconds(now) - jumps;
  });
}

int64_t monotonic_setback() { return setback; }

int64_t raw_clock_offset() { return raw_offset; }
int64_t tick_offset() { return ticks_offset; }

void note_clocks_at_stop() {
  raw_at_stop = read_clock(CLOCK_MONOTONIC_RAW) + raw_offset;
  ticks_at_stop = sys(SYS_times, nullptr) + ticks_offset;
  realtime_at_stop = read_clock(CLOCK_REALTIME);
  monotonic_at_stop = monotonic_now();
}

// The time between a checkpoint and its restart counts toward a timeout only as far as the
// monotonic and the wall clock both show it. So a host with a longer uptime does not end a sleep
// early.
void measure_clock_jumps() {
  const int64_t step = monotonic_now() - monotonic_at_stop;
  const int64_t real_step = read_clock(CLOCK_REALTIME) - realtime_at_stop;
  const int64_t passed = std::max<int64_t>(std::min(step, real_step), 0);
  jumps += step - passed;
  raw_offset = raw_at_stop + passed - read_clock(CLOCK_MONOTONIC_RAW);
  ticks_offset = ticks_at_stop + passed / kTick - sys(SYS_times, nullptr);
  if (step < 0) setback -= step;
  resume_serial++;
}

}  // namespace cr
