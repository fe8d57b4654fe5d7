// A process's side of a checkpoint that the saver directs.
#pragma once

#include "runtime/member/deferred_flags.h"
#include "runtime/stop/pause.h"

namespace cr {

// Answers the saver's messages until it sends the result. All threads are stopped. `deferred_flags`
// is null unless the flags of the mappings may be left for the background writer to read.
// `on_job_stopped` runs once every other process has stopped too, and may refuse the checkpoint.
AttemptResult serve_saver(const Channel& saver, PausedProcess& paused,
                          DeferredFlags* deferred_flags, FunctionRef<Status()> on_job_stopped);

// Takes a process other than the leader through the checkpoint of the saver that listens at
// `nonce`. If the process cannot stop now, this returns, and the saver asks again.
void join_checkpoint(ucontext_t& frame, uint64_t nonce);

// Returns and forgets the nonce of a saver that ckpt_disable() has turned away; 0 if there is none.
uint64_t take_deferred_join();
bool has_deferred_join();

// While this exists, the process joins checkpoints in spite of hold_checkpoints().
struct HoldLifted {
  HoldLifted();
  HoldLifted(const HoldLifted&) = delete;
  HoldLifted& operator=(const HoldLifted&) = delete;
  ~HoldLifted();
};

struct alignas(8) JoinHistory {
  uint32_t count = 0;  // The attempts in which this process has taken part.
  Outcome last = Outcome::kNotYet;
};
JoinHistory joins_so_far();

}  // namespace cr
