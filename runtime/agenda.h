// The checkpoints that the leader has been asked for or has scheduled. Nothing here needs an
// allocator, and all signals must be blocked.
#pragma once

#include <optional>

#include "ckpt/job/context.h"
#include "ckpt/job/request.h"

namespace cr {

// Requests that have come together are served by one checkpoint.
struct Order {
  bool exit = false;
  bool in_foreground = false;
  size_t requester_count = 0;
  uint64_t requesters[64] = {};  // See tell_requester().
};

// A member that calls the API has no socket to be answered on, and goes by one of these even
// numbers.
uint64_t member_as_requester(int pid, uint32_t call_number);
void tell_requester(uint64_t requester, Reply reply, Text message);

void start_agenda(const JobContext& context);
// For a new process, which has no timer.
void forget_agenda();

void note_request(const Request& request);

// Whether a checkpoint is wanted now.
bool is_checkpoint_due();
// Whether one is wanted, now or after a pause.
bool is_checkpoint_wanted();

// Moves what is wanted into `order`; put_back() returns it, to be tried after `delay`.
void take_order(Order& order);
void put_back(const Order& order, int64_t delay);

// A checkpoint that took `cost` has ended, well or badly.
void note_checkpoint_ended(int64_t cost);

// Sets the timer for the next deadline, or for what is wanted already if `may_serve`.
void arm_agenda_timer(bool may_serve);

// The id of that timer, or -1.
int agenda_timer();

}  // namespace cr
