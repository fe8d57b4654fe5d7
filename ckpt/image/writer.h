// Writes an image so that the previous one stays whole until the new one is on disk.
#pragma once

#include "ckpt/image/content.h"
#include "ckpt/sys/range.h"
#include "ckpt/sys/result.h"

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
};

struct WriteTotals {
  uint64_t content_bytes = 0;  // Without holes.
  uint64_t written_bytes = 0;
  uint64_t image_bytes = 0;
  bool incremental = false;
};

// No thread of the writer's lives between calls, so the caller may fork and go on in the child.
// Dropped without a commit, it leaves the previous image and no other file.
class ImageWriter {
 public:
  static Result<ImageWriter> open(const String& path, const WriterOptions& options);

  // Only notes the source.
  ContentId add(ContentSource source);
  // Keeps the bytes until they are written.
  ContentId add(Bytes bytes);
  // Reads everything added so far.
  Status flush();
  Result<WriteTotals> commit(ByteView record);

  // The descriptors that the writer holds.
  Vector<int> descriptors() const;
};

}  // namespace cr
