// What the writer is given.
#pragma once

#include "ckpt/image/content.h"
#include "ckpt/sys/range.h"

namespace cr {

struct ContentSource {
  uint64_t size = 0;
  Vector<Range> extents;  // The normalized offsets to read; the rest are holes.
  // Offset 0 is at `base` in this descriptor, which may be a /proc/PID/mem; with no descriptor it
  // is at that address in the writer's own memory. It stays valid until the next flush() or
  // commit().
  int fd = -1;
  uint64_t base = 0;
};

inline constexpr int kCompressionAuto = -1;
inline constexpr int kCompressionNone = 0;

struct WriterOptions {
  int compression = kCompressionAuto;  // Or a zstd level.
  // Asked often, from any thread. If it says yes, the save is given up.
  bool (*abandoned)() = nullptr;
  // Reads back every block that is kept from the previous image: no later save could mend one.
  bool is_last_save = false;
};

}  // namespace cr
