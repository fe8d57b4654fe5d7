#include "ckpt/state/files/common/lost_writes.h"

#include <algorithm>

namespace cr {
namespace {

LostWrite writes[256];
size_t count = 0;

}  // namespace

void note_lost_write(const LostWrite& write) {
  if (count == std::size(writes) || std::ranges::count(lost_writes(), write) != 0) return;
  // The last entry names no file, and stands for all files that do not fit.
  writes[count] = count + 1 < std::size(writes) ? write : LostWrite{.error = write.error};
  count++;
}

std::span<const LostWrite> lost_writes() { return {writes, count}; }

}  // namespace cr
