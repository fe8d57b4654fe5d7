#include "runtime/saver/memory_budget.h"

#include <algorithm>

#include "ckpt/base/range.h"
#include "ckpt/sys/channel.h"

namespace cr {
namespace {

// Memory that a save leaves free, because the kernel needs some itself and its statistics lag
// behind.
constexpr uint64_t kMargin = 512 * kKiB;
constexpr uint64_t kAmpleRoom = 2 * kGiB;

// A reservation is a read lock on a file of the control group: one byte of the range for each
// reserved page, at a random offset. The kernel drops it when its holder dies, and any process on
// the host can list it. The top directory stands for the host.
constexpr Text kHostDirectory = "/sys/fs/cgroup";
constexpr uint64_t kOffsetLimit = uint64_t{1} << 62;

flock lock_on(Range offsets, short type) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(offsets.start),
          .l_len = static_cast<off_t>(offsets.size())};
}

// Returns the bytes that other saves have reserved on `file`. F_OFD_GETLK reports an arbitrary lock
// within a range, so the ranges on both sides of that lock are searched too.
uint64_t reserved_by_others(int file) {
  uint64_t pages = 0;
  for (Vector<Range> unsearched{{0, kOffsetLimit}}; !unsearched.empty();) {
    const Range range = unsearched.back();
    unsearched.pop_back();
    flock found = lock_on(range, F_WRLCK);
    if (range.empty() || sys(SYS_fcntl, file, F_OFD_GETLK, &found) < 0 || found.l_type == F_UNLCK ||
        found.l_len == 0)
      continue;
    const auto start = static_cast<uint64_t>(found.l_start);
    pages += found.l_len;
    unsearched.insert(unsearched.end(), {{range.start, start}, {start + found.l_len, range.end}});
  }
  return pages * kPageSize;
}

}  // namespace

Status MemoryBudget::spend(uint64_t bytes) {
  if (left_ < bytes + kMargin) left_ = room_before_kill();
  if (left_ < bytes + kMargin) {
    return failure("the job is too near its memory limit to be saved: ", human_size(left_),
                   " are free, and the next step takes ", human_size(bytes + kMargin),
                   ". The job runs on; give it more memory");
  }
  left_ -= bytes;
  return {};
}

void MemoryBudget::add_mappings(size_t count) {
  constexpr size_t kUsualCount = 1000;
  size_.mappings += count;
  // Measure again, since the latest estimate lacks the kernel's memory for these mappings.
  if (count > kUsualCount) discard_estimate();
}

bool MemoryBudget::is_ample() {
  if (left_ == 0) left_ = room_before_kill();
  return left_ >= kAmpleRoom;
}

uint64_t MemoryBudget::reserve(uint64_t bytes) {
  reservations_.clear();
  const uint64_t start = random_nonce() % (kOffsetLimit / 2);
  const flock own = lock_on({start, start + bytes / kPageSize + 1}, F_RDLCK);
  // The lock comes before the count, so of two saves at least one sees the other.
  const auto reserve_in = [&](const String& path, uint64_t room) {
    const int file = reservations_.emplace_back(open_file(path, O_RDONLY).value_or({})).get();
    sys(SYS_fcntl, file, F_OFD_SETLK, &own);
    return subtract_or_zero(room, reserved_by_others(file));
  };
  uint64_t free = reserve_in(String(kHostDirectory), available_host_memory());
  for (const MemoryGroup& group : groups_) {
    free = std::min(free, reserve_in(cat(group.directory(), "/memory.stat"), group.room(size_)));
  }
  return free;
}

}  // namespace cr
