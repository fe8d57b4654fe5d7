// Converts between a block's window, which is the range of its content that it covers, and its
// data, which is the window's nonzero pages joined together.
#pragma once

#include <algorithm>

#include "ckpt/image/format/format.h"

namespace cr::storage {

// The largest content that may be held in memory in one piece.
inline constexpr uint64_t kMaxWholeRead = kGiB;

// The offsets that a block covers. The last block of a content may be short.
inline Range window_of(const ContentEntry& content, uint32_t number) {
  const uint64_t start = uint64_t{number} * content.block_size;
  return {start, std::min(start + content.block_size, content.size)};
}

// The mask of the pages that `offsets` touches. The offsets count from the start of a block.
inline PageMask pages_of(Range offsets) {
  const uint64_t end = uint64_t{1} << round_up(offsets.end, kPageSize) / kPageSize;
  return static_cast<PageMask>(end - (uint64_t{1} << offsets.start / kPageSize));
}

// Removes the lowest run of adjacent pages from the mask, and returns the run's offsets within a
// block of `size` bytes.
inline Range take_run(PageMask& pages, uint64_t size) {
  const uint64_t first = std::countr_zero(pages);
  const uint64_t count = std::countr_one(pages >> first);
  const Range run{first * kPageSize, (first + count) * kPageSize};
  pages &= ~pages_of(run);
  return {run.start, std::min(run.end, size)};
}

uint64_t data_size(const ContentEntry& content, const Block& block);

bool is_zero(ByteView bytes);

// The pages among `candidates` that are not all zero. Other pages are not read.
PageMask nonzero_pages(ByteView window, PageMask candidates);

// Joins the given pages of `window`. If they are adjacent, the result points into `window`.
// Otherwise they are copied to `scratch`, which may be the window itself.
ByteView gather(ByteView window, PageMask pages, uint8_t* scratch);

// The reverse of gather(): copies `data` to the given pages of `window`, and leaves its other pages
// untouched.
void scatter(const uint8_t* data, PageMask pages, std::span<uint8_t> window);

}  // namespace cr::storage
