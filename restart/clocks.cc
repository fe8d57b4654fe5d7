#include "restart/clocks.h"

#include <algorithm>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "restart/namespaces.h"

namespace cr {

namespace {

constexpr int kNewTimeNamespace = 0x80;  // CLONE_NEWTIME
constexpr const char* kOffsetsFile = "/proc/self/timens_offsets";
// The coarse clocks share the offsets, and lag by up to a tick.
constexpr int64_t kLongestTick = 10 * kMillisecond;
// The kernel's own limit is of this order, and sums of two such times do not overflow.
constexpr int64_t kLongestUptime = INT64_MAX / 4;

// Takes a line "CLOCK SECONDS NANOSECONDS" from `offsets`, and returns the one that moves the clock
// forward to `saved`. Offsets count from the machine's own clocks, not from those of the namespace
// that we are already in.
Result<String> advance_offset(Text& offsets, clockid_t clock, int64_t saved) {
  Text line = take_until(offsets, '\n');
  take_word(line);
  const std::optional<int64_t> seconds = parse_signed(take_word(line));
  const std::optional<int64_t> nanoseconds = parse_signed(take_word(line));
  if (!seconds || !nanoseconds) return failure("cannot make sense of ", kOffsetsFile);
  if (saved < 0 || saved > kLongestUptime) return failure("the saved clocks are out of range");

  const int64_t lag = std::max<int64_t>(saved + kLongestTick - read_clock(clock), 0);
  const timespec step = to_timespec(*nanoseconds + lag);
  return cat(clock, " ", *seconds + step.tv_sec, " ", step.tv_nsec, "\n");
}

}  // namespace

bool clocks_are_behind(const Host& saved) {
  return monotonic_now() < saved.monotonic || read_clock(CLOCK_BOOTTIME) < saved.boottime;
}

Status enter_time_namespace(const Host& saved) {
  if (forced("no-timens") || !status_of(kOffsetsFile).ok()) {
    return failure("this kernel has no time namespaces, which came with Linux 5.6");
  }
  CR_ASSIGN(const String present, read_file(kOffsetsFile));
  Text lines = present;
  CR_ASSIGN(const String monotonic, advance_offset(lines, CLOCK_MONOTONIC, saved.monotonic));
  CR_ASSIGN(const String boottime, advance_offset(lines, CLOCK_BOOTTIME, saved.boottime));

  CR_TRY(enter_user_namespace());
  CR_TRY(check(sys(SYS_unshare, kNewTimeNamespace), "cannot make a time namespace"));
  CR_TRY(write_file(kOffsetsFile, monotonic + boottime));
  // unshare() moves only later children.
  CR_ASSIGN(const Fd space, open_file("/proc/self/ns/time_for_children", O_RDONLY));
  return check(sys(SYS_setns, space.get(), kNewTimeNamespace), "cannot enter a time namespace");
}

}  // namespace cr
