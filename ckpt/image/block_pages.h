// Between a block's place in its content, and its data: the pages that are not zero, joined.
#pragma once

#include <algorithm>

#include "ckpt/image/format.h"

namespace cr::storage {

// For contents that are held in memory in one piece.
inline constexpr uint64_t kMaxWholeRead = kGiB;

// The offsets that a block covers. The last block of a content may be short.
inline Range window_of(const ContentEntry& content, uint32_t number) {
  const uint64_t start = uint64_t{number} * content.block_size;
  return {start, std::min(start + content.block_size, content.size)};
}

// The pages that these offsets within a block touch.
inline PageMask pages_of(Range offsets) {
  const uint64_t end = uint64_t{1} << round_up(offsets.end, kPageSize) / kPageSize;
  return static_cast<PageMask>(end - (uint64_t{1} << offsets.start / kPageSize));
}

// Removes the lowest run of pages, and returns its offsets within a block of `size` bytes.
inline Range take_run(PageMask& pages, uint64_t size) {
  const uint64_t first = std::countr_zero(pages);
  const uint64_t count = std::countr_one(pages >> first);
  const Range run{first * kPageSize, (first + count) * kPageSize};
  pages &= ~pages_of(run);
  return {run.start, std::min(run.end, size)};
}

uint64_t data_size(const ContentEntry& content, const Block& block);

bool is_zero(ByteView bytes);

// Reads only the `candidates`.
PageMask nonzero_pages(ByteView window, PageMask candidates);

// Points into `window` if the pages adjoin, and otherwise into `scratch`, which may be the window.
ByteView gather(ByteView window, PageMask pages, uint8_t* scratch);

// Leaves the other pages untouched.
void scatter(const uint8_t* data, PageMask pages, std::span<uint8_t> window);

}  // namespace cr::storage
