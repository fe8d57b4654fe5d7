// PendingImage holds the state of an image that is being written: its two tables, and the sources
// that have not been read yet.
#pragma once

#include "ckpt/base/result.h"
#include "ckpt/image/write/block_table.h"
#include "ckpt/image/write/source.h"

namespace cr::storage {

// The index of the previous image, whose unchanged blocks a save reuses.
struct PreviousIndex {
  PreviousIndex(const Header& its_header, Vector<Block> its_blocks);

  Header header;
  Vector<Block> blocks;
  BlockTable table;

  const Block* find(const Hash& hash) const { return table.find(blocks, hash); }
};

// A content that has been added to the ImageWriter, but not yet written.
struct PendingContent {
  ContentSource source;
  // Holds the source's bytes, if the ImageWriter owns them.
  Bytes kept;
  ContentEntry entry;
  uint32_t first_block = 0;
};

// Until finish_tables(), `blocks` also holds two special kinds of entry. A block that is all zeros
// has an empty page mask. A duplicate has a stored size of zero, and its position is the index in
// `blocks` of another block with the same data.
struct PendingImage {
  SimdOps simd;
  WriterOptions options;
  uint64_t most_memory = kUsualBufferMemory;  // Bytes for buffers and dirty pages together.
  // The bytes that may still be added to an image on a tmpfs.
  uint64_t room_in_memory = UINT64_MAX;
  // See ImageWriter::expect_distinct_bytes().
  uint64_t distinct_bytes = UINT64_MAX;
  bool keeps_in_cache = false;  // See ImageWriter::keep_in_cache().
  std::optional<PreviousIndex> previous_index;

  Vector<ContentEntry> contents;
  Vector<Block> blocks;
  BlockTable table;            // Finds the duplicates among `blocks`.
  uint64_t content_bytes = 0;  // Includes the pending contents once they are laid out.

  Vector<PendingContent> pending;
  // The indexes in `blocks` of the pending contents' blocks.
  Range pending_blocks;
  uint64_t pending_bytes = 0;  // The size of the pending contents, without holes.

  // Adds table entries for the pending contents and for their blocks. The blocks have only their
  // numbers so far.
  Status lay_out_pending();
  const PendingContent& content_of(uint32_t pending_block) const;
  // If another block has the same hash, marks the block at `index` as a duplicate and returns true.
  // The block's hash must be set. Several threads may call this at once.
  bool mark_if_duplicate(uint32_t index);
  // The size that a full save of the blocks written so far would have, with its tables.
  uint64_t live_bytes() const;
  // Points duplicates at their stored bytes, and removes the blocks that are all zeros.
  void finish_tables();

  // If so, the save uses large blocks, which need smaller tables, and writes small batches.
  bool is_memory_short() const { return most_memory < 4 * kMiB; }
};

}  // namespace cr::storage
