// The saver: a process that shares the leader's memory but has its own descriptors, limits and
// signals.
#pragma once

#include "restart/handover.h"
#include "runtime/agenda.h"
#include "runtime/skim.h"

namespace cr {

struct Commission {
  const RunState& state;
  const Order& order;
  int64_t started;
  int64_t patience;
  int leader_channel;
  Skim& skim;
};

// Exit statuses of a background writer.
inline constexpr int kWriterFailed = 1;      // It has reported that itself.
inline constexpr int kWriterNeedsFlags = 2;  // See Skim::complete().

// Takes a Commission.
int run_saver(void* commission);

}  // namespace cr
