#include "ckpt/image/read/page_origins.h"

#include <cstring>

#include "ckpt/image/format/block_pages.h"

namespace cr::storage {
namespace {

// Calls `visit` with the bit of each of the block's pages, the page's index in the content, and its
// origin. The origin is derived from the block's position in the file, which is the same for blocks
// with the same data.
template <class Visit>
void for_each_page(const ContentEntry& content, const Block& block, Visit visit) {
  const uint64_t first = window_of(content, block.number).start / kPageSize;
  PageOrigin origin = block.position * (kLargeBlockSize / kPageSize);
  for (PageMask rest = block.pages; rest != 0; rest &= rest - 1) {
    const int page = std::countr_zero(rest);
    visit(PageMask{1} << page, first + page, origin++);
  }
}

PageMask skipped_pages(Range window, const Destination& into) {
  const uint64_t shift = into.skipped_start;
  auto run = std::ranges::partition_point(into.skipped,
                                          [&](Range r) { return r.end + shift <= window.start; });
  PageMask pages = 0;
  for (; run != into.skipped.end() && run->start + shift < window.end; ++run) {
    pages |= pages_of({std::max(run->start + shift, window.start) - window.start,
                       std::min(run->end + shift, window.end) - window.start});
  }
  return pages;
}

}  // namespace

PageMask missing_pages(const ContentEntry& content, const Block& block, const Destination& into) {
  if (into.origins == nullptr) return block.pages;
  PageMask missing = 0;
  for_each_page(content, block, [&](PageMask bit, uint64_t page, PageOrigin origin) {
    if (into.origins[page] != origin) missing |= bit;
  });
  return missing & ~skipped_pages(window_of(content, block.number), into);
}

bool are_all_fresh(const ContentEntry& content, std::span<const Block> blocks,
                   const Destination& into) {
  if (into.origins == nullptr) return true;
  return std::ranges::all_of(blocks, [&](const Block& block) {
    bool is_fresh = missing_pages(content, block, into) == block.pages;
    for_each_page(content, block, [&](PageMask /*bit*/, uint64_t page, PageOrigin /*origin*/) {
      is_fresh &= into.origins[page] == 0;
    });
    return is_fresh;
  });
}

WorkerError load_missing_pages(Unpacker& unpacker, const ContentEntry& content, const Block& block,
                               const Destination& into) {
  const PageMask missing = missing_pages(content, block, into);
  const uint64_t start = window_of(content, block.number).start;
  return unpacker.unpack_each(content, {&block, 1}, [&](uint64_t offset, ByteView run) {
    for (uint64_t at = offset; at < offset + run.size(); at += kPageSize) {
      if ((missing >> (at - start) / kPageSize & 1) == 0) continue;
      const uint8_t* const saved = &run[at - offset];
      if (into.origins[at / kPageSize] == 0 || memcmp(into.memory + at, saved, kPageSize) != 0)
        memcpy(into.memory + at, saved, kPageSize);
    }
  });
}

void update_origins(const ContentEntry& content, const Block& block, const Destination& into) {
  const PageMask loaded = missing_pages(content, block, into);
  for_each_page(content, block, [&](PageMask bit, uint64_t page, PageOrigin origin) {
    if ((loaded & bit) != 0) into.origins[page] = origin;
  });
}

}  // namespace cr::storage
