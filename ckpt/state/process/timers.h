// Saves and restores interval timers and POSIX timers. A relative timer does not count the time
// between the checkpoint and the restart. A timer that was set to an absolute time keeps its
// deadline, unless its clock is behind on the new host and is not a wall clock. Times are in
// nanoseconds.
#pragma once

#include "ckpt/base/function_ref.h"
#include "ckpt/base/result.h"

namespace cr {

struct IntervalTimer {
  int which = 0;  // An ITIMER_ constant.
  int64_t remaining = 0;
  int64_t interval = 0;

  template <class V>
  void fields(V& v) {
    v(1, "which", which);
    v(2, "remaining", remaining);
    v(3, "interval", interval);
  }
};

struct PosixTimer {
  int id = 0;
  int clock = 0;
  int notify = 0;  // A SIGEV_ constant.
  int signal = 0;
  uint64_t value = 0;  // The sigev_value that comes with the signal.
  int thread = 0;      // The thread to signal, for SIGEV_THREAD_ID.
  int64_t remaining = 0;
  int64_t interval = 0;
  // The time of the next expiry if the timer was set to an absolute time, or 0.
  int64_t deadline = 0;

  template <class V>
  void fields(V& v) {
    v(1, "id", id);
    v(2, "clock", clock);
    v(3, "notify", notify);
    v(4, "signal", signal);
    v(5, "value", value);
    v(6, "thread", thread);
    v(7, "remaining", remaining);
    v(8, "interval", interval);
    v(9, "deadline", deadline);
  }
};

struct Timers {
  Vector<IntervalTimer> interval;
  Vector<PosixTimer> posix;

  template <class V>
  void fields(V& v) {
    v(1, "interval", interval);
    v(2, "posix", posix);
  }
};

// Parses /proc/PID/timers. That file does not show the remaining time or the interval.
Result<Vector<PosixTimer>> parse_posix_timers(Text text);

// `own_timer` is the id of the runtime's timer, which is left out, or -1.
Result<Timers> capture_timers(int own_timer);

bool follows_wall_clock(const PosixTimer& timer);

// Sets `deadline`. Call it for a timer that was armed with TIMER_ABSTIME, a flag that the kernel
// does not report.
void keep_deadline(PosixTimer& timer);

// `new_id` maps the saved id of a thread or process to its present id.
Status restore_timers(const Timers& timers, FunctionRef<int(int)> new_id);

}  // namespace cr
