// The kernel does not report whether a POSIX timer was set to an absolute time, so the wrapper of
// timer_settime() notes it. It can do so only for a timer whose timer_t is a kernel id below 1024,
// which rules out SIGEV_THREAD timers, and all timers before glibc 2.34.
#pragma once

#include <ctime>

#include "ckpt/state/snapshot/snapshot.h"

namespace cr {

void note_timer_clock(timer_t timer, clockid_t clock);

// Stores the deadlines of the process's absolute timers in its record. If a deadline may be
// unknown, adds that to Process::losses.
void keep_timer_deadlines(Process& process);

}  // namespace cr
