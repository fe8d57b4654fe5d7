#include "ckpt/proc/memory_limits.h"

#include <algorithm>

#include "ckpt/base/range.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

// A process's task, kernel stack and upper page tables.
constexpr uint64_t kKernelBytesPerProcess = 88 * kKiB;
// What a checkpoint adds to that: the page tables of its stack and arena, a socket and open files.
constexpr uint64_t kKernelBytesPerStoppedProcess = 24 * kKiB;
// The cached inodes of the files in /proc that a checkpoint reads. The kernel frees them only after
// a delay, so it can kill a process before their memory is available.
constexpr uint64_t kProcCachePerStoppedProcess = 36 * kKiB;
constexpr uint64_t kKernelBytesPerMapping = 280;
constexpr uint64_t kBytesPerPageTableByte = kPageSize / sizeof(uint64_t);

uint64_t statistic(Text lines, Text name) {
  while (!lines.empty()) {
    Text line = take_until(lines, '\n');
    if (take_word(line) == name) return parse_unsigned(take_word(line)).value_or(0);
  }
  return 0;
}

uint64_t host_statistic(Text name) {
  return statistic(read_file("/proc/meminfo").value_or({}), name) * kKiB;
}

}  // namespace

MemoryGroup::MemoryGroup(String directory, bool is_version_1)
    : directory_(std::move(directory)),
      is_version_1_(is_version_1),
      hard_limit_(read(is_version_1 ? "memory.limit_in_bytes" : "memory.max", kUnlimitedMemory)),
      soft_limit_(is_version_1 ? hard_limit_
                               : std::min(hard_limit_, read("memory.high", kUnlimitedMemory))) {}

Vector<MemoryGroup> MemoryGroup::list_own() {
  Vector<MemoryGroup> limited;
  const String groups = read_file("/proc/self/cgroup").value_or({});
  for (Text lines = groups; !lines.empty();) {
    Text path = take_until(lines, '\n');
    take_until(path, ':');
    const Text controllers = take_until(path, ':');
    const bool is_version_1 = controllers == "memory";
    if (!is_version_1 && !controllers.empty()) continue;
    for (;; path = directory_name(path)) {
      MemoryGroup group(cat("/sys/fs/cgroup", is_version_1 ? "/memory" : "", path), is_version_1);
      // Version 1 writes "no limit" as a number near 2^63.
      if (group.soft_limit_ < kUnlimitedMemory / 4) limited.push_back(std::move(group));
      if (path.size() <= 1) break;
    }
  }
  return limited;
}

uint64_t MemoryGroup::read(Text file, uint64_t fallback) const {
  const String text = read_file(cat(directory_, '/', file)).value_or({});
  return parse_unsigned(trim(text)).value_or(fallback);
}

uint64_t MemoryGroup::used(JobSize size) const {
  const String stat = read_file(cat(directory_, "/memory.stat")).value_or({});
  const auto total = [&](Text name) {
    return statistic(stat, cat(is_version_1_ ? "total_" : "", name));
  };
  const uint64_t pages = total(is_version_1_ ? "rss" : "anon") + total("shmem");
  const uint64_t proc_cache = size.stopped_processes * kProcCachePerStoppedProcess;
  if (!is_version_1_) {
    return pages + total("kernel_stack") + total("pagetables") + total("slab_unreclaimable") +
           std::min(total("slab_reclaimable"), proc_cache);
  }
  // Version 1 does not say how much of the kernel's memory is cache, which can be gigabytes. So its
  // figure counts only up to what a job of this size can need.
  const uint64_t most = size.processes * kKernelBytesPerProcess +
                        size.stopped_processes * kKernelBytesPerStoppedProcess + proc_cache +
                        size.mappings * kKernelBytesPerMapping + pages / kBytesPerPageTableByte;
  return pages + std::min(read("memory.kmem.usage_in_bytes", 0), most);
}

uint64_t MemoryGroup::swap_room() const {
  const uint64_t free = host_statistic("SwapFree:");
  if (free == 0) return 0;
  if (!is_version_1_) {
    return std::min(free, subtract_or_zero(read("memory.swap.max", kUnlimitedMemory),
                                           read("memory.swap.current", 0)));
  }
  if (read("memory.swappiness", 1) == 0) return 0;
  return std::min(
      free, subtract_or_zero(read("memory.memsw.limit_in_bytes", kUnlimitedMemory), hard_limit_));
}

uint64_t MemoryGroup::room(JobSize size) const { return subtract_or_zero(soft_limit_, used(size)); }

uint64_t MemoryGroup::room_before_kill(JobSize size) const {
  if (hard_limit_ == kUnlimitedMemory) return kUnlimitedMemory;
  return subtract_or_zero(hard_limit_, used(size)) + swap_room();
}

uint64_t room_before_kill(std::span<const MemoryGroup> groups, JobSize size) {
  uint64_t least = kUnlimitedMemory;
  for (const MemoryGroup& group : groups) least = std::min(least, group.room_before_kill(size));
  return least;
}

uint64_t available_host_memory() { return host_statistic("MemAvailable:"); }

}  // namespace cr
