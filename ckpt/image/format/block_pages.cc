#include "ckpt/image/format/block_pages.h"

#include <cstring>

namespace cr::storage {

uint64_t data_size(const ContentEntry& content, const Block& block) {
  const uint64_t window_size = window_of(content, block.number).size();
  uint64_t size = 0;
  for (PageMask pages = block.pages; pages != 0;) size += take_run(pages, window_size).size();
  return size;
}

bool is_zero(ByteView bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

PageMask nonzero_pages(ByteView window, PageMask candidates) {
  PageMask pages = 0;
  for (; candidates != 0; candidates &= candidates - 1) {
    const int page = std::countr_zero(candidates);
    const ByteView rest = window.subspan(page * kPageSize);
    if (!is_zero(rest.first(std::min(rest.size(), kPageSize)))) pages |= PageMask{1} << page;
  }
  return pages;
}

ByteView gather(ByteView window, PageMask pages, uint8_t* scratch) {
  size_t size = 0;
  while (pages != 0) {
    const Range run = take_run(pages, window.size());
    if (size == 0 && pages == 0) return window.subspan(run.start, run.size());
    memmove(scratch + size, window.data() + run.start, run.size());
    size += run.size();
  }
  return {scratch, size};
}

void scatter(const uint8_t* data, PageMask pages, std::span<uint8_t> window) {
  while (pages != 0) {
    const Range run = take_run(pages, window.size());
    memcpy(window.data() + run.start, data, run.size());
    data += run.size();
  }
}

}  // namespace cr::storage
