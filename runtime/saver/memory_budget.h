// Keeps a save within the job's memory limit. A save that would get the job killed is refused, and
// saves that run at the same time in one control group, or on one host, do not count on the same
// free memory.
#pragma once

#include "ckpt/proc/memory_limits.h"
#include "ckpt/sys/file.h"

namespace cr {

class MemoryBudget {
 public:
  // The estimates of free memory depend on how many processes the job has.
  void set_process_counts(size_t stopped, size_t running) {
    size_.processes = stopped + running;
    size_.stopped_processes = stopped;
  }
  void add_mappings(size_t count);

  // Fails if the save cannot use `bytes` more without a risk that the kernel kills a process.
  Status spend(uint64_t bytes);
  // Makes the next spend() measure the free memory, after a step whose use was not estimated.
  void discard_estimate() { left_ = 0; }
  // Whether the job is so far from its limit that no step needs an estimate.
  bool is_ample();
  uint64_t room_before_kill() const { return cr::room_before_kill(groups_, size_); }

  // Reserves `bytes` in place of any earlier reservation, and returns how much is free beside the
  // reservations of other saves. The reservation lasts until this object is destroyed in every
  // process that has forked from the caller.
  uint64_t reserve(uint64_t bytes);

 private:
  Vector<MemoryGroup> groups_ = MemoryGroup::list_own();
  JobSize size_;
  // The last measured room_before_kill(), less what spend() has taken since.
  uint64_t left_ = 0;
  Vector<Fd> reservations_;
};

}  // namespace cr
