// Turns the blocks of a draft into stored bytes, on all allowed CPUs.
#pragma once

#include "ckpt/image/draft.h"
#include "ckpt/image/image_file.h"

namespace cr::storage {

// Reads the pending blocks, and appends those that the file lacks.
Status write_pending_blocks(PendingImage& image, ImageFile& file);

// What pack_pending() would find, judged from a sample.
struct SizeEstimate {
  uint64_t new_bytes = 0;  // As stored.
  uint64_t reused_bytes = 0;
};
Result<SizeEstimate> estimate_pending(const PendingImage& image, Text path);

// The blocks so far are stored in `from`. Appends those that the file lacks, and notes their
// places.
Status move_blocks(PendingImage& image, int from, ImageFile& file);

}  // namespace cr::storage
