// The tables of an image that is being written, and the sources that have yet to be read.
#pragma once

#include "ckpt/image/block_table.h"
#include "ckpt/image/source.h"
#include "ckpt/sys/result.h"

namespace cr::storage {

// The generation from which a save takes blocks over.
struct PreviousIndex {
  PreviousIndex(const Header& its_header, Vector<Block> its_blocks);

  Header header;
  Vector<Block> blocks;
  BlockTable table;

  const Block* find(const Hash& hash) const { return table.find(blocks, hash); }
};

struct PendingContent {
  ContentSource source;
  Bytes kept;  // What the source points to, if the writer owns that.
  ContentEntry entry;
  uint32_t first_block = 0;
};

// Until finish_tables(), a block may be all zeros and so have no pages, or be a twin: it has no
// stored size, and its position is the place in `blocks` of an earlier one with the same data.
struct PendingImage {
  SimdOps simd;
  WriterOptions options;
  bool keeps_in_cache = false;
  bool prefers_direct_io = false;  // As an earlier sweep has found.
  std::optional<PreviousIndex> previous_index;

  Vector<ContentEntry> contents;
  Vector<Block> blocks;
  BlockTable table;
  uint64_t content_bytes = 0;  // With the pending ones, once they are laid out.

  Vector<PendingContent> pending;
  Range pending_blocks;
  uint64_t pending_bytes = 0;

  // Gives the pending contents their entries and their blocks, which are still empty.
  Status lay_out_pending();
  const PendingContent& content_of(uint32_t pending_block) const;
  // For a block that has its hash. Threads may call it at once.
  bool mark_if_duplicate(uint32_t index);
  // What the blocks written so far, and the tables, would take in a file of their own.
  uint64_t live_bytes() const;
  void finish_tables();
};

}  // namespace cr::storage
