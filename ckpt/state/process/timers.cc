#include "ckpt/state/process/timers.h"

#include <sys/time.h>

#include <algorithm>
#include <csignal>

#include "ckpt/sys/clock.h"
#include "ckpt/sys/file.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr int kRestoreTimerIds = 77;  // PR_TIMER_CREATE_RESTORE_IDS, from Linux 6.15.
constexpr int kIdsToProbe = 256;

int64_t to_nanoseconds(timeval time) {
  return cr::to_nanoseconds(timespec{time.tv_sec, time.tv_usec * kMicrosecond});
}

timeval to_timeval(int64_t nanoseconds) {
  return {nanoseconds / kSecond, nanoseconds % kSecond / kMicrosecond};
}

// A periodic timer shows no time left while its signal is pending, although it is still armed.
int64_t time_left(int64_t remaining, int64_t interval) {
  return remaining != 0 ? remaining : interval;
}

Result<Vector<PosixTimer>> list_posix_timers(int own_timer) {
  Result<String> text = read_file("/proc/self/timers");
  if (text.ok()) return parse_posix_timers(*text);
  if (text.error().code != ENOENT) return text.error();
  for (int id = 0; id < kIdsToProbe; id++) {
    itimerspec setting{};
    if (id != own_timer && sys(SYS_timer_gettime, id, &setting) == 0) {
      return failure(
          "the job has a POSIX timer, and this kernel has no /proc/self/timers to describe "
          "it; use a kernel built with CONFIG_CHECKPOINT_RESTORE");
    }
  }
  return Vector<PosixTimer>();
}

// The id of a CPU-time clock encodes a process or thread id, where 0 means the caller. Returns the
// clock id for the restarted process or thread.
int translate_clock(const PosixTimer& timer, FunctionRef<int(int)> new_id) {
  constexpr int kPerThread = 4;
  if (timer.clock >= 0) return timer.clock;
  int owner = ~(timer.clock >> 3);
  if (owner == 0 && (timer.clock & kPerThread) != 0) owner = timer.thread;
  if (owner == 0) return timer.clock;
  return static_cast<int>(~static_cast<unsigned>(new_id(owner)) << 3) | (timer.clock & 7);
}

// Creates a timer with its saved id. A kernel without PR_TIMER_CREATE_RESTORE_IDS assigns ids in
// rising order, so timers are created and deleted until the id is reached.
Status create_with_id(const PosixTimer& timer, FunctionRef<int(int)> new_id) {
  sigevent event{};
  event.sigev_value.sival_ptr = pointer_to<void>(timer.value);
  event.sigev_signo = timer.signal;
  event.sigev_notify = timer.notify;
  if (timer.notify == SIGEV_THREAD_ID) event._sigev_un._tid = new_id(timer.thread);
  // The thread that the timer would signal has exited.
  if (timer.notify == SIGEV_THREAD_ID && event._sigev_un._tid == 0) event.sigev_notify = SIGEV_NONE;
  for (;;) {
    int id = timer.id;
    CR_TRY(check(sys(SYS_timer_create, translate_clock(timer, new_id), &event, &id),
                 "cannot make the job's POSIX timer ", timer.id, " again"));
    if (id == timer.id) return {};
    sys(SYS_timer_delete, id);
    if (id > timer.id) return failure("cannot give the job's POSIX timer its id ", timer.id);
  }
}

}  // namespace

Result<Vector<PosixTimer>> parse_posix_timers(Text text) {
  Vector<PosixTimer> timers;
  while (!text.empty()) {
    const Text line = take_until(text, '\n');
    Text rest = line;
    const Text key = take_word(rest);
    if (key == "ID:") timers.emplace_back();
    if (timers.empty()) return failure("cannot understand this line about a timer: ", quote(line));
    PosixTimer& timer = timers.back();
    const auto to_int = [](Text digits) {
      return static_cast<int>(parse_signed(digits).value_or(0));
    };
    if (key == "ID:") timer.id = to_int(rest);
    if (key == "ClockID:") timer.clock = to_int(rest);
    if (key == "signal:") {
      timer.signal = to_int(take_until(rest, '/'));
      timer.value = parse_unsigned(rest, 16).value_or(0);
    }
    if (key == "notify:") {
      timer.notify = take_until(rest, '/') == "none" ? SIGEV_NONE : SIGEV_SIGNAL;
      if (take_until(rest, '.') != "tid") continue;
      timer.notify = SIGEV_THREAD_ID;
      timer.thread = to_int(rest);
    }
  }
  std::sort(timers.begin(), timers.end(), [](auto& a, auto& b) { return a.id < b.id; });
  return timers;
}

bool follows_wall_clock(const PosixTimer& timer) {
  return timer.clock == CLOCK_REALTIME || timer.clock == CLOCK_TAI ||
         timer.clock == CLOCK_REALTIME_ALARM;
}

Result<Timers> capture_timers(int own_timer) {
  Timers timers;
  for (int which : {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF}) {
    itimerval setting{};
    sys(SYS_getitimer, which, &setting);
    const int64_t interval = to_nanoseconds(setting.it_interval);
    // Only ITIMER_REAL is rearmed when its signal is delivered rather than when it expires.
    const int64_t remaining =
        time_left(to_nanoseconds(setting.it_value), which == ITIMER_REAL ? interval : 0);
    if (remaining != 0) timers.interval.push_back({which, remaining, interval});
  }
  CR_ASSIGN(timers.posix, list_posix_timers(own_timer));
  std::erase_if(timers.posix, [&](const PosixTimer& timer) { return timer.id == own_timer; });
  for (PosixTimer& timer : timers.posix) {
    itimerspec setting{};
    CR_TRY(check(sys(SYS_timer_gettime, timer.id, &setting), "cannot read POSIX timer ", timer.id));
    timer.remaining = cr::to_nanoseconds(setting.it_value);
    timer.interval = cr::to_nanoseconds(setting.it_interval);
  }
  return timers;
}

void keep_deadline(PosixTimer& timer) {
  // A CPU-time clock does not advance between a checkpoint and a restart, so it needs no deadline.
  const bool counts_cpu_time = timer.clock < 0 || timer.clock == CLOCK_PROCESS_CPUTIME_ID ||
                               timer.clock == CLOCK_THREAD_CPUTIME_ID;
  if (timer.remaining == 0 || counts_cpu_time) return;
  const int64_t now = read_clock(timer.clock);
  timer.deadline = now + std::min(timer.remaining, INT64_MAX - now);
}

Status restore_timers(const Timers& timers, FunctionRef<int(int)> new_id) {
  for (const IntervalTimer& timer : timers.interval) {
    const itimerval setting{to_timeval(timer.interval), to_timeval(timer.remaining)};
    CR_TRY(check(sys(SYS_setitimer, timer.which, &setting, nullptr),
                 "cannot restore an interval timer"));
  }
  if (timers.posix.empty()) return {};

  if (!forced("no-timer-ids")) sys(SYS_prctl, kRestoreTimerIds, 1, 0, 0, 0);
  const AtScopeExit count_upward_again([] { sys(SYS_prctl, kRestoreTimerIds, 0, 0, 0, 0); });
  for (const PosixTimer& timer : timers.posix) {
    CR_TRY(create_with_id(timer, new_id));
    // If this host's monotonic clock is behind the old host's, the saved deadline would be too far
    // away. The remaining time is used instead.
    const bool is_absolute =
        timer.deadline > 0 &&
        (follows_wall_clock(timer) || timer.deadline - read_clock(timer.clock) <= timer.remaining);
    const itimerspec setting{to_timespec(timer.interval),
                             to_timespec(is_absolute ? timer.deadline : timer.remaining)};
    CR_TRY(
        check(sys(SYS_timer_settime, timer.id, is_absolute ? TIMER_ABSTIME : 0, &setting, nullptr),
              "cannot set POSIX timer ", timer.id));
  }
  return {};
}

}  // namespace cr
