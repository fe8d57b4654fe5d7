// Interval timers and POSIX timers. Time spent in an image does not count toward them, but a timer
// that was set to an absolute time keeps its deadline.
#pragma once

#include "ckpt/sys/function_ref.h"
#include "ckpt/sys/result.h"

namespace cr {

struct IntervalTimer {
  int which = 0;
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
  int notify = 0;  // SIGEV_ bits.
  int signal = 0;
  uint64_t value = 0;
  int thread = 0;  // For SIGEV_THREAD_ID.
  int64_t remaining = 0;
  int64_t interval = 0;
  int64_t deadline = 0;  // If it was set to an absolute time: its next expiry.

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

// The parser for /proc/PID/timers, which does not say how much time is left.
Result<Vector<PosixTimer>> parse_posix_timers(Text text);

// `own_timer` is the runtime's, which is left out, or -1.
Result<Timers> capture_timers(int own_timer);

bool follows_wall_clock(const PosixTimer& timer);

// For a timer that was armed with TIMER_ABSTIME, which the kernel does not report.
void keep_deadline(PosixTimer& timer);

// `new_id` gives the present id of a saved thread or process.
Status restore_timers(const Timers& timers, FunctionRef<int(int)> new_id);

}  // namespace cr
