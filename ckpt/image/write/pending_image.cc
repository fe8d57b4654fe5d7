#include "ckpt/image/write/pending_image.h"

#include <algorithm>

#include "ckpt/base/function_ref.h"
#include "ckpt/image/format/block_pages.h"
#include "ckpt/sys/forced.h"

namespace cr::storage {
namespace {

// Small blocks keep an incremental save of scattered changes cheap. For more data than this, their
// table would exceed the memory that a save may use.
constexpr uint64_t kMaxBytesInSmallBlocks = 11 * kGiB;

bool is_valid(const ContentSource& source) {
  uint64_t end = 0;
  for (Range extent : source.extents) {
    if (!Range{end, source.size}.contains(extent)) return false;
    end = extent.end;
  }
  return true;
}

// Calls `take` with each range of numbers of the blocks that the source's extents touch.
void for_each_block_run(const ContentSource& source, uint64_t block_size,
                        FunctionRef<void(Range)> take) {
  uint64_t next = 0;
  for (Range extent : source.extents) {
    if (extent.empty()) continue;
    const Range run{std::max(next, extent.start / block_size), (extent.end - 1) / block_size + 1};
    take(run);
    next = run.end;
  }
}

}  // namespace

PreviousIndex::PreviousIndex(const Header& its_header, Vector<Block> its_blocks)
    : header(its_header), blocks(std::move(its_blocks)) {
  table.reserve_for(blocks);
  for (uint32_t block = 0; block < blocks.size(); block++) table.insert(blocks, block);
}

Status PendingImage::lay_out_pending() {
  pending_bytes = 0;
  for (const PendingContent& content : pending) {
    if (content.source.size > kMaxContentSize || content.kept.size() > kMaxWholeRead) {
      return failure("a file of ", human_size(content.source.size), " is too large for an image");
    }
    if (!is_valid(content.source)) return failure("the extents of a content are out of order");
    for (Range extent : content.source.extents) pending_bytes += extent.size();
  }
  content_bytes += pending_bytes;
  const bool large =
      content_bytes > kMaxBytesInSmallBlocks || is_memory_short() || forced("large-blocks");
  const uint32_t block_size = large ? kLargeBlockSize : kSmallBlockSize;

  uint64_t total = blocks.size();
  for (const PendingContent& content : pending) {
    for_each_block_run(content.source, block_size, [&](Range run) { total += run.size(); });
  }
  if (total > kMaxBlocks || contents.size() + pending.size() > kMaxContents) {
    return failure("the job has more memory, mappings or files than an image can hold");
  }
  pending_blocks = {blocks.size(), total};
  if (total > blocks.capacity()) blocks.reserve(std::max(total, blocks.size() * 5 / 4));
  for (PendingContent& content : pending) {
    content.first_block = blocks.size();
    for_each_block_run(content.source, block_size, [&](Range run) {
      for (; !run.empty(); run.start++) blocks.push_back({static_cast<uint32_t>(run.start)});
    });
    const auto count = static_cast<uint32_t>(blocks.size() - content.first_block);
    content.entry = {content.source.size, block_size, count};
    contents.push_back(content.entry);
  }
  table.reserve_for(blocks);
  return {};
}

const PendingContent& PendingImage::content_of(uint32_t pending_block) const {
  return *std::partition_point(pending.begin(), pending.end(), [&](const PendingContent& content) {
    return content.first_block + content.entry.block_count <= pending_block;
  });
}

bool PendingImage::mark_if_duplicate(uint32_t index) {
  const uint32_t first = table.insert(blocks, index);
  if (first == index) return false;
  blocks[index].position = first;
  blocks[index].stored_size = blocks[index].whole_kib = 0;
  return true;
}

uint64_t PendingImage::live_bytes() const {
  uint64_t bytes = sizeof(Header) + tables_size(contents.size(), 0);
  for (const Block& block : blocks) {
    if (block.pages != 0) bytes += block.size_unpatched() + sizeof block;
  }
  return bytes;
}

void PendingImage::finish_tables() {
  table = {};
  for (Block& block : blocks) {
    if (block.pages != 0 && block.stored_size == 0) block.share_storage_of(blocks[block.position]);
  }
  const auto is_hole = [](const Block& block) { return block.pages == 0; };
  auto first = blocks.begin();
  for (ContentEntry& content : contents) {
    const auto end = first + content.block_count;
    content.block_count -= std::count_if(first, end, is_hole);
    first = end;
  }
  std::erase_if(blocks, is_hole);
}

}  // namespace cr::storage
