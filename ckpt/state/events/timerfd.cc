// Saves and restores timerfds. A relative timer does not count the time between the checkpoint and
// the restart. An absolute timer keeps its deadline. On a clock other than CLOCK_REALTIME, it never
// waits longer than the time that it had left.
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "ckpt/state/kind/each_file.h"
#include "ckpt/state/kind/fdinfo.h"
#include "ckpt/sys/clock.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr unsigned long kSetTicks = _IOW('T', 0, uint64_t);

int64_t saturating_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

struct Timerfd {
  OpenFileId file = kNoOpenFile;
  int clock = 0;
  int flags = 0;          // The flags of the last timerfd_settime().
  uint64_t ticks = 0;     // The expiries that the job has not read yet.
  int64_t remaining = 0;  // Nanoseconds until the next expiry, or 0 if the timer is disarmed.
  int64_t interval = 0;
  int64_t deadline = 0;  // The time of the next expiry, on `clock`.

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "clock", clock);
    v(3, "flags", flags);
    v(4, "ticks", ticks);
    v(5, "remaining", remaining);
    v(6, "interval", interval);
    v(7, "deadline", deadline);
  }

  static bool claims(const LiveFile& live) { return live.link == "anon_inode:[timerfd]"; }

  static Result<Timerfd> capture(CaptureContext& capture, const LiveFile& live) {
    // timerfd_gettime() also brings the count of ticks in fdinfo up to date.
    itimerspec setting{};
    sys(SYS_timerfd_gettime, live.fd, &setting);
    CR_ASSIGN(const String info, read_fdinfo(capture, live.holders[0]));
    const auto clock = number_field(info, "clockid", 10);
    const auto flags = number_field(info, "settime flags", 8);
    const auto ticks = number_field(info, "ticks", 10);
    if (!clock || !flags || !ticks) {
      return failure("cannot read the timerfd at ", describe_holder(capture, live.holders[0]));
    }
    Timerfd timer{.clock = static_cast<int>(*clock),
                  .flags = static_cast<int>(*flags),
                  .ticks = *ticks,
                  .remaining = to_nanoseconds(setting.it_value),
                  .interval = to_nanoseconds(setting.it_interval)};
    if (timer.remaining != 0 && find_field(info, "it_value") == "(0, 0)" && timer.ticks != 0) {
      timer.remaining = timer.interval;  // The timer fired between the two queries.
    }
    timer.deadline = saturating_sum(read_clock(timer.clock), timer.remaining);
    return timer;
  }

  Result<Fd> restore(const RestoreContext& /*restore_context*/) const {
    CR_ASSIGN(Fd fd,
              checked_fd(sys(SYS_timerfd_create, clock, TFD_CLOEXEC), "cannot make a timerfd"));
    const bool absolute = (flags & TFD_TIMER_ABSTIME) != 0;
    int64_t next = saturating_sum(read_clock(clock), remaining);
    // If this host's monotonic clock is behind, the saved deadline would be too far away.
    if (absolute) next = clock == CLOCK_REALTIME ? deadline : std::min(next, deadline);

    // Unread ticks are set with an ioctl. That is skipped for an armed absolute timer whose ticks
    // the kernel can count itself, as below.
    if (!absolute || ticks == 0 || remaining == 0 || first_tick(next) <= 1) {
      CR_TRY(arm(fd, flags, absolute && remaining != 0 ? next : remaining));
      if (ticks == 0) return fd;
      if (!forced("no-timerfd-ticks") && sys(SYS_ioctl, fd.get(), kSetTicks, &ticks) == 0)
        return fd;
    }
    // Arm the timer with a start in the past, so that the kernel counts the missed ticks itself.
    CR_TRY(arm(fd, flags | TFD_TIMER_ABSTIME, first_tick(next)));
    return fd;
  }

 private:
  // Returns the start time from which `ticks` expiries precede `next`, or 1 if there is no such
  // time.
  int64_t first_tick(int64_t next) const {
    int64_t span = 0;
    if (interval <= 0 || __builtin_mul_overflow(ticks, interval, &span) || span >= next) return 1;
    return next - span;
  }

  Status arm(const Fd& fd, int how, int64_t value) const {
    const itimerspec setting{to_timespec(interval), to_timespec(value)};
    return check(sys(SYS_timerfd_settime, fd.get(), how, &setting, nullptr),
                 "cannot set a timerfd");
  }
};

struct Timerfds : EachFile<Timerfd> {
  // A timer that is due, but whose interrupt has not been handled yet, looks disarmed. So every
  // timer that looks disarmed is captured again after a short wait.
  static Result<Record> capture(CaptureContext& capture, std::span<const LiveFile> files) {
    constexpr int64_t kInterruptLatency = 2 * kMillisecond;
    CR_ASSIGN(Record record, EachFile::capture(capture, files));
    bool waited = false;
    for (size_t i = 0; i < files.size(); i++) {
      Timerfd& timer = record.items[i];
      if (timer.remaining != 0 || timer.ticks != 0) continue;
      if (!std::exchange(waited, true)) sleep_for(kInterruptLatency);
      CR_ASSIGN(timer, Timerfd::capture(capture, files[i]));
      timer.file = files[i].id;
    }
    return record;
  }
};

}  // namespace

extern const Kind kTimerfdKind = make_kind<Timerfds>(21, "timerfd");

}  // namespace cr
