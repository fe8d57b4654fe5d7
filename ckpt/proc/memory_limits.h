// Reads how much more memory the caller may use, under the limits of its control groups.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

inline constexpr uint64_t kUnlimitedMemory = UINT64_MAX;

// What a job has, as far as it bounds the memory that the kernel holds for the job.
struct JobSize {
  size_t processes = 1;
  size_t mappings = 0;
  size_t stopped_processes = 0;  // Those that have joined a checkpoint.
};

// A control group with a memory limit. In every figure, page cache counts as free.
class MemoryGroup {
 public:
  // The caller's control group and those above it, as far as they have limits. A scheduler sets
  // its limit on the job's group, which may be some levels above the process's own.
  static Vector<MemoryGroup> list_own();

  const String& directory() const { return directory_; }

  // The bytes that can be used before the kernel slows the group down, swaps or kills.
  uint64_t room(JobSize size) const;
  // The bytes that can be used before the kernel kills a process, including free swap.
  uint64_t room_before_kill(JobSize size) const;

 private:
  MemoryGroup(String directory, bool is_version_1);

  uint64_t read(Text file, uint64_t fallback) const;
  uint64_t used(JobSize size) const;
  uint64_t swap_room() const;

  String directory_;
  bool is_version_1_;
  uint64_t hard_limit_;  // memory.max, or memory.limit_in_bytes in version 1 of control groups.
  uint64_t soft_limit_;  // The lower of the hard limit and memory.high.
};

// The least room_before_kill() of the groups.
uint64_t room_before_kill(std::span<const MemoryGroup> groups, JobSize size);

// The host's MemAvailable.
uint64_t available_host_memory();

}  // namespace cr
