// Lists the write errors that a checkpoint's sync has consumed, so that the job has not seen them;
// see file_sync.h. This list is for a job without a journal, which would otherwise hold the errors.
// Each process has a copy of the list in its own memory. Nothing here needs an allocator.
#pragma once

#include <span>

#include "ckpt/sys/file.h"

namespace cr {

struct LostWrite {
  uint64_t device = 0;
  uint64_t inode = 0;  // 0 if the file is not known. No later checkpoint may then succeed.
  int error = 0;

  bool operator==(const LostWrite&) const = default;
  bool is_of(const FileStatus& file) const { return file.st_dev == device && file.st_ino == inode; }

  template <class V>
  void fields(V& v) {
    v(1, "device", device);
    v(2, "inode", inode);
    v(3, "error", error);
  }
};

void note_lost_write(const LostWrite& write);
std::span<const LostWrite> lost_writes();

}  // namespace cr
