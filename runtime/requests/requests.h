// Connects the leader's CheckpointStateMachine to the world: it takes requests in, sets the timer
// for their deadlines, and sends results back. Nothing here needs an allocator, and all signals
// must be blocked.
#pragma once

#include "ckpt/job/context.h"
#include "ckpt/protocol/request.h"
#include "ckpt/requests/state_machine.h"

namespace cr {

// Every process has this variable, but only the leader uses it. It is global because it is too
// large for the stack of an interrupted thread.
extern CheckpointStateMachine checkpoints;

// A requester is a number that says where the result of a checkpoint goes. An odd number names the
// socket of a `ckpt save`. A member that calls the API has no socket, so it uses the even number
// that this function returns, and its result comes as a signal.
uint64_t member_as_requester(int pid, uint32_t call_number);
void tell_requester(uint64_t requester, Reply reply, Text message);

// Queues a kSave, kEvict or kTrigger request, and acknowledges it.
void queue_request(const Request& request);

// Schedules the checkpoints that the job's options ask for.
void schedule_checkpoints(const JobContext& context);

// Sets the timer for the next deadline. Waiting requests count only if the leader `can_serve` them.
void arm_request_timer(bool can_serve);
// The timer's id, or -1 if there is none.
int request_timer();

inline constexpr Text kFailurePrefix = "the checkpoint failed, and the job runs on: ";

// Logs the result of the current request, and sends it to each requester.
void report_checkpoint(bool saved, Text message);

// For a forked or restarted process, which has no timer and no background writer.
void forget_requests();

}  // namespace cr
