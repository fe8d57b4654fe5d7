// Reads the data of one block from a ContentSource, which is memory or a descriptor.
#pragma once

#include "ckpt/image/format/format.h"
#include "ckpt/image/io/workers.h"
#include "ckpt/image/write/source.h"

namespace cr::storage {

struct BlockData {
  PageMask pages = 0;
  ByteView bytes;
};

// Copies a block's data to the start of `buffer`, which must hold kLargeBlockSize bytes. Hashing
// and compression must work on this copy, because the kernel and the runtime write to a job's
// memory even while the job is stopped.
WorkerError read_block(const ContentSource& source, Range window, uint8_t* buffer,
                       BlockData& block);

// Returns the whole window without copying it, if it is contiguous in the caller's own memory. The
// bytes may change and may include zero pages, so they only serve to recognise a block that is
// stored already.
std::optional<BlockData> peek_block(const ContentSource& source, Range window);

}  // namespace cr::storage
