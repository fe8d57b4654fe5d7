// The inputs of ImageWriter: where the bytes of a content come from, and the options of a save.
#pragma once

#include "ckpt/base/range.h"
#include "ckpt/image/format/content.h"

namespace cr {

struct ContentSource {
  uint64_t size = 0;
  Vector<Range> extents;  // The offsets to read, sorted and disjoint. The rest are holes.
  // The content starts at offset `base` of this descriptor, which may be a /proc/PID/mem. If `fd`
  // is -1, `base` is an address in the memory of the process that runs the ImageWriter. The source
  // must stay valid until the next flush() or finish().
  int fd = -1;
  uint64_t base = 0;
};

// The memory that an ImageWriter takes for its buffers and dirty pages, unless memory is short.
inline constexpr uint64_t kUsualBufferMemory = 64 * kMiB;

inline constexpr int kCompressionAuto = -1;  // Quick compression; see Compressor::encode_quickly().
inline constexpr int kCompressionNone = 0;

struct WriterOptions {
  int compression = kCompressionAuto;  // Or a zstd level.
  // Called often, from any worker thread. If it returns true, the save is given up.
  bool (*abandoned)() = nullptr;
  // Read back and check every block that is reused from the previous image, because no later save
  // could repair it.
  bool is_last_save = false;
  // How many images to keep, the new one included; see kept_images.h.
  uint32_t keep = 1;
};

}  // namespace cr
