#pragma once

#include "ckpt/image/format.h"
#include "ckpt/image/source.h"
#include "ckpt/image/workers.h"

namespace cr::storage {

struct BlockData {
  PageMask pages = 0;
  ByteView bytes;
};

// Copies a block's data to the start of `buffer`, which has room for the largest block. All further
// work is on the copy, because the kernel and the runtime write to a job's memory even when it is
// stopped.
WorkerError read_block(const ContentSource& source, Range window, uint8_t* buffer,
                       BlockData& block);

// All of the window without a copy, if it lies in memory in one piece. The bytes may change or hold
// zero pages, and so are good only for recognising a block that is stored already.
std::optional<BlockData> peek_block(const ContentSource& source, Range window);

}  // namespace cr::storage
