#include "restart/tree/time_namespace.h"

#include <sys/wait.h>

#include <algorithm>

#include "ckpt/job/inheritance.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"
#include "ckpt/sys/task.h"
#include "restart/ids/namespaces.h"

namespace cr {
namespace {

constexpr int kNewTimeNamespace = 0x80;  // CLONE_NEWTIME
constexpr const char* kOffsetsFile = "/proc/self/timens_offsets";
// The coarse clocks use the same offsets as the fine ones, but lag behind them by up to one tick.
constexpr int64_t kLongestTick = 10 * kMillisecond;
// The kernel's limit on an offset is of this order, and the sum of two such times does not
// overflow.
constexpr int64_t kLongestUptime = INT64_MAX / 4;
// A tolerance for comparing clocks, which are read one after another on a host that may be busy.
constexpr int64_t kReadingError = 100 * kMillisecond;
// Any busy host can pause a job this long, so hiding such a pause is not worth a user namespace.
constexpr int64_t kHarmlessPause = kSecond;

// How far this host's CLOCK_MONOTONIC and CLOCK_BOOTTIME are ahead of their saved values: the
// smaller and the larger of the two differences.
struct ClockDifferences {
  int64_t least;
  int64_t most;
  int64_t real;  // The wall-clock time that has passed since the checkpoint.

  explicit ClockDifferences(const Host& saved) {
    const int64_t monotonic = monotonic_now() - saved.monotonic;
    const int64_t boottime = read_clock(CLOCK_BOOTTIME) - saved.boottime;
    least = std::min(monotonic, boottime);
    most = std::max(monotonic, boottime);
    real = read_clock(CLOCK_REALTIME) - std::clamp<int64_t>(saved.realtime, 0, INT64_MAX / 2);
  }

  bool go_back() const { return least < 0; }
  bool outrun_real_time() const { return most > std::max<int64_t>(real, 0) + kReadingError; }
};

// Consumes a line "CLOCK SECONDS NANOSECONDS" of `offsets`, and returns the line that sets `clock`
// to `saved`. The present offset is added in, because offsets count from the machine's own clocks
// and not from those of the time namespace that this process is already in.
Result<String> offset_line(Text& offsets, clockid_t clock, int64_t saved) {
  Text line = take_until(offsets, '\n');
  take_word(line);
  const std::optional<int64_t> seconds = parse_signed(take_word(line));
  const std::optional<int64_t> nanoseconds = parse_signed(take_word(line));
  if (!seconds || !nanoseconds) return failure("cannot make sense of ", kOffsetsFile);

  timespec step = to_timespec(*nanoseconds + saved + kLongestTick - read_clock(clock));
  if (step.tv_nsec < 0) step = {step.tv_sec - 1, step.tv_nsec + kSecond};
  return cat(clock, " ", *seconds + step.tv_sec, " ", step.tv_nsec, "\n");
}

Status enter_time_namespace(const Host& saved) {
  CR_ASSIGN(const String present, read_file(kOffsetsFile));
  CR_TRY(enter_user_namespace());
  CR_TRY(check(sys(SYS_unshare, kNewTimeNamespace), "cannot make a time namespace"));
  Text lines = present;
  CR_ASSIGN(const String monotonic, offset_line(lines, CLOCK_MONOTONIC, saved.monotonic));
  CR_ASSIGN(const String boottime, offset_line(lines, CLOCK_BOOTTIME, saved.boottime));
  CR_TRY(write_file(kOffsetsFile, monotonic + boottime));
  // unshare() puts only future children into the new time namespace, so join it explicitly.
  CR_ASSIGN(const Fd space, open_file("/proc/self/ns/time_for_children", O_RDONLY));
  return check(sys(SYS_setns, space.get(), kNewTimeNamespace), "cannot enter a time namespace");
}

// Tries in a child first, since a failure half-way cannot be undone. For example, Ubuntu 24.04
// grants a user namespace and then refuses to map the user into it.
Status enter_time_namespace_if_allowed(const Host& saved) {
  if (forced("no-timens") || !status_of(kOffsetsFile).ok())
    return failure("this kernel has no time namespaces, which came with Linux 5.6");
  if (std::max(saved.monotonic, saved.boottime) > kLongestUptime)
    return failure("the saved clocks are out of range");
  const long child = raw_fork(0);
  CR_TRY(check(child, "cannot start a process"));
  if (child == 0) {
    const Status entered = enter_time_namespace(saved);
    exit_process(entered.ok() ? 0 : std::max(entered.error().code, EPERM));
  }
  int status = 0;
  sys_retry(SYS_wait4, child, &status, __WALL, nullptr);
  if (status == 0) return enter_time_namespace(saved);
  return system_failure(WIFEXITED(status) ? -WEXITSTATUS(status) : -EPERM,
                        "cannot make a user and a time namespace");
}

// Whether the user has supplementary groups. A user namespace maps only the effective group, so the
// job could not give a file to any of the others.
bool has_other_groups() {
  gid_t group = 0;
  const long count = sys(SYS_getgroups, 1, &group);  // Fails if there are several.
  return count != 0 && (count != 1 || group != sys(SYS_getegid));
}

// A time namespace needs a user namespace unless the caller has CAP_SYS_ADMIN. That has a price: it
// hides the owners of other users' files, and set-uid programs gain no privileges in it.
bool is_worth_a_namespace(const ClockDifferences& differences,
                          const RestoreContext& restore_context) {
  if (differences.go_back() || differences.outrun_real_time()) return true;
  if (has_cap_sys_admin()) return differences.most > kLongestTick;
  const bool would_lose_capabilities =
      restore_context.context.inherited.isolation.capabilities != 0;
  return differences.most > kHarmlessPause &&
         restore_context.context.settings.ids != IdPolicy::kNew && !would_lose_capabilities &&
         !has_other_groups();
}

}  // namespace

void continue_clocks(RestoreContext& restore_context) {
  const ClockDifferences differences(restore_context.snapshot.host);
  if (!is_worth_a_namespace(differences, restore_context)) return;
  const Status entered = enter_time_namespace_if_allowed(restore_context.snapshot.host);
  // Without this, --every and --stop-after would count the clock's jump as time that the job has
  // run.
  follow_time_namespace(restore_context.context);
  if (entered.ok()) return;
  if (differences.go_back()) {
    log_warning("this host's monotonic clock is ", human_duration(-differences.least),
                " behind the job's, and a time namespace would have mended that (",
                entered.error().message,
                "). Timed waits end early now, and the job may measure a negative interval");
  } else if (differences.outrun_real_time()) {
    log_warning("this host's monotonic clock is ", human_duration(differences.most),
                " ahead of the job's, and a time namespace would have mended that (",
                entered.error().message,
                "). Timeouts that the job keeps itself may fire early; if that matters, resume on "
                "a host that allows user namespaces");
  }
}

}  // namespace cr
