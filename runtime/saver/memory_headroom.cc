#include "runtime/saver/memory_headroom.h"

#include <algorithm>

#include "ckpt/base/range.h"
#include "ckpt/sys/file.h"

namespace cr {
namespace {

constexpr uint64_t kUnlimited = UINT64_MAX;

uint64_t read_limit(const String& path) {
  return parse_unsigned(trim(read_file(path).value_or({}))).value_or(kUnlimited);
}

uint64_t statistic(Text lines, Text name, uint64_t fallback = 0) {
  while (!lines.empty()) {
    Text line = take_until(lines, '\n');
    if (take_word(line) == name) return parse_unsigned(take_word(line)).value_or(fallback);
  }
  return fallback;
}

uint64_t room_under(uint64_t limit, uint64_t used) { return limit - std::min(limit, used); }

uint64_t unified_room(const String& folder) {
  const uint64_t limit =
      std::min(read_limit(cat(folder, "/memory.max")), read_limit(cat(folder, "/memory.high")));
  if (limit == kUnlimited) return kUnlimited;
  const String stat = read_file(cat(folder, "/memory.stat")).value_or({});
  return room_under(limit, statistic(stat, "anon") + statistic(stat, "shmem"));
}

uint64_t version_1_room(const String& folder) {
  const uint64_t limit = read_limit(cat(folder, "/memory.limit_in_bytes"));
  if (limit >= kUnlimited / 4) return kUnlimited;
  const String stat = read_file(cat(folder, "/memory.stat")).value_or({});
  return room_under(limit, statistic(stat, "total_rss") + statistic(stat, "total_shmem"));
}

// A scheduler sets its limit on the job's cgroup, which may be some levels above this process's.
uint64_t least_room(Text mount, Text group, uint64_t (*room_in)(const String&)) {
  uint64_t least = kUnlimited;
  for (;; group = directory_name(group)) {
    least = std::min(least, room_in(cat(mount, group)));
    if (group.size() <= 1) return least;
  }
}

}  // namespace

uint64_t memory_headroom() {
  uint64_t room = statistic(read_file("/proc/meminfo").value_or({}), "MemAvailable:") * kKiB;
  const String groups = read_file("/proc/self/cgroup").value_or({});
  for (Text lines = groups; !lines.empty();) {
    Text group = take_until(lines, '\n');
    take_until(group, ':');
    const Text controllers = take_until(group, ':');
    if (controllers.empty())
      room = std::min(room, least_room("/sys/fs/cgroup", group, unified_room));
    if (controllers == "memory")
      room = std::min(room, least_room("/sys/fs/cgroup/memory", group, version_1_room));
  }
  return room;
}

}  // namespace cr
