// The record of a file lock, and the parser for the lock lines of /proc/PID/fdinfo.
#pragma once

#include "ckpt/state/kind/kind.h"

namespace cr {

// These come from flock(), F_SETLK and F_OFD_SETLK.
enum class LockType : uint8_t { kFlock = 0, kPosix = 1, kOpenFileDescription = 2 };

struct Lock {
  OpenFileId id = kNoOpenFile;
  SavedHolder holder;  // The descriptor through which a restart takes the lock again.
  LockType type = LockType::kFlock;
  bool exclusive = false;
  int64_t start = 0;
  int64_t length = 0;  // 0 means to the end of the file, however far it grows.

  template <class V>
  void fields(V& v) {
    v(1, "open_file", id);
    v(2, "holder", holder);
    v(3, "type", type);
    v(4, "exclusive", exclusive);
    v(5, "start", start);
    v(6, "length", length);
  }
};

// Parses a line such as "1: POSIX  ADVISORY  WRITE 412 fe:00:1234 0 EOF". Returns nothing for a
// lease.
std::optional<Lock> parse_lock(Text line);

}  // namespace cr
