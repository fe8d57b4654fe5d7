// Chooses the system calls that the injected runtime makes on the job's behalf; see
// runtime/injected/diverted_calls.h. An older runtime gives back any call that it does not know.
#pragma once

#include <bitset>

#include "ckpt/job/settings.h"
#include "ckpt/job/unused_pipes.h"
#include "ckpt/sys/system_call.h"

namespace cr {

bool is_diverted(int tid, const SystemCall& call, const Settings& settings);

// The descriptors that a thread has read or written.
class UsedDescriptors {
 public:
  // Returns true if the call is the first to use its descriptor.
  bool note(const SystemCall& call);

 private:
  std::bitset<kMarkedPipeLimit> is_used_;
};

}  // namespace cr
