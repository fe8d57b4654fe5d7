// Encodes the blocks of a PendingImage and writes them to the image file, on all allowed CPUs.
#pragma once

#include "ckpt/image/io/image_file.h"
#include "ckpt/image/write/pending_image.h"

namespace cr::storage {

// Reads the pending blocks from their sources, and appends the blocks whose data the file lacks.
Status write_pending_blocks(PendingImage& image, ImageFile& file);

// How many stored bytes write_pending_blocks() would append and how many it would reuse, estimated
// from a sample of the blocks.
struct SizeEstimate {
  uint64_t new_bytes = 0;
  uint64_t reused_bytes = 0;
};
Result<SizeEstimate> estimate_pending(const PendingImage& image, Text path);

// Copies the blocks written so far from the file `from` to `file`, unless `file` has their data
// already, and updates their positions. A save needs this when it changes between full and
// incremental.
Status move_blocks(PendingImage& image, int from, ImageFile& file);

}  // namespace cr::storage
