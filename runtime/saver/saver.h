// The saver: a process that shares the leader's memory but has its own descriptors, limits and
// signals.
#pragma once

#include "restart/handover.h"
#include "runtime/agenda.h"

namespace cr {

struct Commission {
  const RunState& state;
  const Order& order;
  int64_t started;
  int64_t patience;
  int leader_channel;
};

// The exit status of a background writer that has reported its own failure.
inline constexpr int kWriterFailed = 1;

// Takes a Commission.
int run_saver(void* commission);

}  // namespace cr
