#include "ckpt/image/write/source_reader.h"

#include <cstring>

#include "ckpt/image/format/block_pages.h"
#include "ckpt/image/write/x86_64/copy.h"
#include "ckpt/sys/syscall.h"

namespace cr::storage {
namespace {

// Copies the extents into `buffer`, and clears the rest of each page that they touch.
WorkerError copy_extents(const ContentSource& source, std::span<const Range> extents, Range window,
                         uint8_t* buffer, PageMask& touched) {
  for (Range extent : extents) {
    if (extent.start >= window.end) break;
    if (extent.empty()) continue;
    const Range part{std::max(extent.start, window.start) - window.start,
                     std::min(extent.end, window.end) - window.start};
    const uint64_t page_start = round_down(part.start, kPageSize);
    if ((touched & pages_of({page_start, page_start + 1})) == 0) {
      memset(buffer + page_start, 0, part.start - page_start);
    }
    memset(buffer + part.end, 0, round_up(part.end, kPageSize) - part.end);
    touched |= pages_of(part);

    const uint64_t from = source.base + window.start + part.start;
    if (source.fd < 0) {
      copy_from_job(buffer + part.start, pointer_to(from), part.size());
    } else if (const long result =
                   read_exactly(source.fd, {buffer + part.start, part.size()}, from)) {
      return {WorkerError::kSourceUnreadable, result, from};
    }
  }
  return {};
}

std::span<const Range> extents_from(const ContentSource& source, uint64_t offset) {
  return {std::partition_point(source.extents.begin(), source.extents.end(),
                               [&](Range extent) { return extent.end <= offset; }),
          source.extents.end()};
}

// Reads one byte of each page. fork() marks the pages of a memory fork as not accessed, and the
// processor does not prefetch from such pages.
void touch_pages(ByteView bytes) {
  for (size_t at = 0; at < bytes.size(); at += kPageSize) {
    [[maybe_unused]] const uint8_t byte = static_cast<const volatile uint8_t&>(bytes[at]);
  }
}

}  // namespace

std::optional<BlockData> peek_block(const ContentSource& source, Range window) {
  const std::span<const Range> extents = extents_from(source, window.start);
  if (source.fd >= 0 || extents.empty() || !extents[0].contains(window)) return std::nullopt;
  const ByteView bytes(pointer_to(source.base + window.start), window.size());
  touch_pages(bytes);
  return BlockData{pages_of({0, window.size()}), bytes};
}

WorkerError read_block(const ContentSource& source, Range window, uint8_t* buffer,
                       BlockData& block) {
  const std::span<const Range> extents = extents_from(source, window.start);
  PageMask touched = 0;
  if (const WorkerError error = copy_extents(source, extents, window, buffer, touched))
    return error;
  block.pages = nonzero_pages({buffer, window.size()}, touched);
  const ByteView data = gather({buffer, window.size()}, block.pages, buffer);
  if (data.data() != buffer) memmove(buffer, data.data(), data.size());
  block.bytes = {buffer, data.size()};
  return {};
}

}  // namespace cr::storage
